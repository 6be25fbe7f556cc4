import io
import signal
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from typer.testing import CliRunner

import survquant as sq
from survquant.cli import terminal
from survquant.cli.main import app

SEX = "Surv(time, event) ~ sex"
CAUSES = "Surv(time, cause) ~ sex"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def study():
    data = sq.simulate.cohort(60, 1).data.assign(sample=[f"s{at}" for at in range(60)])
    data.to_csv("clinical.csv", index=False)
    sq.simulate.features(59, 12).to_csv("features.csv")
    return ["screen", "clinical.csv", "Surv(time, event) ~ x1", "features.csv", "--id", "sample"]


def run(*arguments, status=0):
    result = CliRunner().invoke(app, arguments, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def assert_same_numbers(text, table):
    numbers = table.select_dtypes("number").reset_index(drop=True)
    saved = pd.read_csv(io.StringIO(text))
    assert list(saved) == list(table)
    assert_frame_equal(saved[numbers.columns], numbers, check_dtype=False)


def quantiles(data, **options):
    return sq.quantile_regression(SEX, data, taus=[0.2, 0.5], replicates=20, **options)


TAUS = "--taus 0.2,0.5 --replicates 20"
FITS = {
    "kaplan-meier": lambda d: sq.kaplan_meier(SEX, d).table(),
    "kaplan-meier --times 100,200": lambda d: sq.kaplan_meier(SEX, d).at([100, 200]),
    "kaplan-meier --differences": lambda d: sq.kaplan_meier(SEX, d).percentile_differences(),
    "kaplan-meier --differences --times 99": lambda d: sq.kaplan_meier(SEX, d).differences(99),
    "kaplan-meier --horizon 365": lambda d: sq.kaplan_meier(SEX, d).restricted_mean(365),
    "kaplan-meier --taus 0.5 --level 0.9": lambda d: sq.kaplan_meier(SEX, d).percentiles(
        0.5, level=0.9
    ),
    "nelson-aalen --differences --times 99": lambda d: sq.nelson_aalen(SEX, d).differences(99),
    "adjusted-curves --by sex --horizon 300": lambda d: (
        sq.cox(SEX, d).adjusted_curves("sex").restricted_mean_differences(300)
    ),
    "adjusted-curves --by sex --model quantile --replicates 20 --seed 3 --taus 0.5": lambda d: (
        quantiles(d, seed=3).adjusted_curves("sex").percentile_differences(0.5)
    ),
    "cox --level 0.9": lambda d: sq.cox(SEX, d).table(level=0.9),
    f"quantile {TAUS} --table term-tests": lambda d: quantiles(d).term_tests(),
    f"quantile {TAUS} --table worm --by age --level 0.8": lambda d: (
        quantiles(d).worm(d["age"], level=0.8).table()
    ),
    "nelson-aalen": lambda d: sq.nelson_aalen(SEX, d).table(),
    "logrank --weighting fleming-harrington --powers 1,1": lambda d: sq.logrank(
        SEX, d, weighting="fleming-harrington", powers=(1, 1)
    ).table(),
    "turnbull --taus 0.5": lambda d: sq.turnbull(SEX, d).percentiles(0.5),
    f"quantile {TAUS} --seed 3": lambda d: quantiles(d, seed=3).table(),
    f"quantile {TAUS} --method portnoy --grid 0.02": lambda d: quantiles(
        d, method="portnoy", grid=0.02
    ).table(),
    f"quantile {TAUS} --method laplace --scale ~sex": lambda d: quantiles(
        d, method="laplace", scale="~sex"
    ).table(),
    f"quantile {TAUS} --table effect-tests": lambda d: quantiles(d).effect_tests().table(),
    f"quantile {TAUS} --table lack-of-fit": lambda d: quantiles(d).lack_of_fit().table(),
    f"quantile {TAUS} --table worm": lambda d: quantiles(d).worm().table(),
    f"quantile {TAUS} --table crossings": lambda d: quantiles(d).crossings().table(),
    f"quantile {TAUS} --table cross-validate": lambda d: quantiles(d).cross_validate().table(),
    f"unconditional-quantile {TAUS}": lambda d: sq.unconditional_quantile_regression(
        SEX, d, taus=[0.2, 0.5], replicates=20
    ).table(),
    "aft --distribution lognormal": lambda d: sq.aft(SEX, d, distribution="lognormal").table(),
    "forest --trees 20": lambda d: sq.quantile_forest(SEX, d, trees=20).table(),
    "cox --ties breslow --cluster institution": lambda d: sq.cox(
        SEX, d, ties="breslow", cluster="institution"
    ).table(),
    "cox --time-effect sex=90,365": lambda d: sq.cox(
        SEX, d, time_effects={"sex": [90, 365]}
    ).table(),
    "cox --firth --intervals wald": lambda d: sq.cox(SEX, d, firth=True).table(intervals="wald"),
    "cox --table ph-test": lambda d: sq.cox(SEX, d).ph_test(),
    "weighted-cox --weighting are": lambda d: sq.weighted_cox(SEX, d, weighting="are").table(),
    "weighted-cox --weighting sex=prentice": lambda d: sq.weighted_cox(
        SEX, d, weighting={"sex": "prentice"}
    ).table(),
}


@pytest.mark.parametrize("words", FITS)
def test_fit_prints_the_library_table(words, lung):
    model, *options = words.split()
    assert_same_numbers(run("fit", model, "lung", SEX, *options, "--csv").stdout, FITS[words](lung))


@pytest.mark.parametrize("model", ["cox", "aft", "kaplan-meier"])
def test_another_level_is_stated_and_95_is_not(model):
    result = run("fit", model, "lung", SEX, "--level", "0.9", "--format", "markdown")
    assert "(90% CI)" in result.stdout
    assert "ntervals are 90%" in result.stderr
    assert "95%" not in result.output


def test_a_level_is_refused_for_a_table_with_no_intervals():
    result = run("fit", "cox", "lung", SEX, "--level", "0.9", "--table", "ph-test", status=1)
    assert "Leave --level out" in result.stderr


def test_competing_risks():
    mgus = sq.datasets.load("mgus")
    text = run("fit", "fine-gray", "mgus", CAUSES, "--cause", "2", "--csv").stdout
    assert_same_numbers(text, sq.fine_gray(CAUSES, mgus, cause=2).table())
    text = run("fit", "cumulative-incidence", "mgus", CAUSES, "--test", "--csv").stdout
    assert_same_numbers(text, sq.cumulative_incidence(CAUSES, mgus).gray_test())


@pytest.mark.parametrize("limit", ["end", "400"])
def test_powell_takes_a_column_or_a_number(limit, lung):
    data = lung.assign(time=lung["time"].clip(upper=400), event=lung["time"] < 400, end=400)
    data.to_csv("capped.csv")
    options = [*TAUS.split(), "--method", "powell", "--censoring-time", limit, "--csv"]
    expected = quantiles(data, method="powell", censoring_time=400).table()
    assert_same_numbers(run("fit", "quantile", "capped.csv", SEX, *options).stdout, expected)


def test_fit_prints_a_summary_and_saves_a_table_and_a_plot():
    lines = run("fit", "kaplan-meier", "lung", SEX, "--out", "t.md", "--plot", "p.svg").stdout
    assert "228 subjects, 165 events" in lines
    assert ["female", "90", "53", "426"] in [line.split()[:4] for line in lines.splitlines()]
    assert Path("t.md").read_text().startswith("| sex | Subjects | Events | Median (95% CI) |")
    assert "Number at risk" in Path("p.svg").read_text(encoding="utf-8")


def test_analyze_writes_the_report_and_can_be_run_again():
    result = run("analyze", "lung", SEX, "--formats", "markdown")
    assert "At the median, the female group lived 156 days longer" in result.stdout
    assert Path("report/cox.md").exists()
    run("analyze", "lung", "Surv(time, event) ~ 1")
    assert not list(Path("report").glob("cox.*"))
    assert "Surv(time, event) ~ 1" in Path("report/report.html").read_text(encoding="utf-8")


def test_analyze_takes_an_exposure_its_models_and_labels():
    options = ["--exposure", "sex", "--taus", "0.5", "--replicates", "0"]
    options += ["--model", "Aged=rcs(age, knots=3)", "--model", "+ cut(karnofsky, [70])"]
    options += ["--label", "sex=Sex (1 = man)", "--label", "sex[male]=Men"]
    result = run("analyze", "lung", f"{SEX} + age", *options)
    assert "Sex (1 = man): Men vs female" in result.stdout
    models = pd.read_csv("report/models_cox.csv")["model"]
    assert models.tolist() == ["Crude", "Aged", "Model 2", "Main model"]


def test_a_file_comes_before_a_data_set_and_a_folder_does_not(lung):
    Path("veteran").mkdir()
    assert "137 subjects" in run("fit", "kaplan-meier", "veteran", "Surv(time, event)").stdout
    lung.head(20).to_csv("lung", index=False)
    assert "20 subjects" in run("fit", "kaplan-meier", "lung", SEX).stdout


def test_reading_options_reach_the_report_and_its_code():
    Path("d.csv").write_text(
        "start;died;seen;dose\n01/01/2020;01/03/2020;;1,5\n01/01/2020;;01/07/2020;2,5\n"
    )
    options = "--entry start --death died --last-contact seen --date-format %d/%m/%Y --unit weeks"
    run("analyze", "d.csv", "Surv(time, event) ~ 1", "--decimal", ",", *options.split())
    namespace = {}
    exec(Path("report/reproduce.py").read_text(), namespace)
    assert namespace["data"]["time"].tolist() == pytest.approx([60 / 7, 26])
    assert pd.read_csv("report/rates.csv")["person_time"][0] == pytest.approx(60 / 7 + 26)


def test_notes_on_a_download_go_to_standard_error():
    Path("p.txt").write_text(
        "#ID\tTime\tStatus\nPATIENT_ID\tOS_MONTHS\tOS_STATUS\n"
        "a\t3\t1:DECEASED\nb\t-1\t0:LIVING\nc\t9\t0:LIVING\n"
    )
    result = run("fit", "kaplan-meier", "p.txt", "Surv(time, event) ~ 1", "--csv")
    assert "Negative times set to missing: 1." in result.stderr
    assert len(pd.read_csv(io.StringIO(result.stdout))) == 2


def test_screen_writes_the_library_table(study):
    result = run(*study, "--per", "sd", "--out", "hits.csv")
    data = sq.read_table("clinical.csv")
    expected = sq.screen(study[2], data, "features.csv", id="sample", per="sd").table()
    assert_same_numbers(Path("hits.csv").read_text(), expected)
    assert "IDs with no features: 's59'" in result.stdout


def test_screen_asks_the_librarys_other_questions(study):
    data = sq.read_table("clinical.csv")
    data = data.assign(arm=np.arange(len(data)) % 2, end=np.arange(len(data)) % 3)
    data.to_csv("trial.csv", index=False)
    for formula, options in (
        ("Surv(time, event) ~ 1", {"interaction": "arm", "transform": "rank"}),
        ("Surv(time, end) ~ 1", {"cause": 2, "censored": 1}),
    ):
        flags = [text for name, value in options.items() for text in (f"--{name}", str(value))]
        run("screen", "trial.csv", formula, *study[3:], *flags, "--out", "hits.csv")
        expected = sq.screen(formula, data, "features.csv", id="sample", **options).table()
        assert_same_numbers(Path("hits.csv").read_text(), expected)
    assert "AnnData" in run(*study, "--layer", "counts", "--out", "hits.csv", status=1).stderr


def test_screen_saves_its_hits_and_their_plots(study):
    options = ["--hits", "best.csv", "--top", "2", "--plot", "best.svg", "--kind", "curves,forest"]
    run(*study, "--out", "hits.csv", *options)
    found = sq.screen(study[2], sq.read_table("clinical.csv"), "features.csv", id="sample")
    assert_same_numbers(Path("best.csv").read_text(), found.data(2).reset_index(drop=True))
    for kind in ("curves", "forest"):
        assert found.markers(2)[1] in Path(f"best-{kind}.svg").read_text()
    assert "--plot" in run(*study, "--out", "hits.csv", "--kind", "qq", status=1).stderr


def test_screen_runs_on_a_scheduler(study):
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None}
    local["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=1, processes=False, protocol="tcp", **local) as cluster:
        run(*study, "--out", "there.csv", "--scheduler", cluster.scheduler_address)
        assert cluster.workers[0].state.executed_count > 0
    run(*study, "--out", "here.csv")
    assert Path("there.csv").read_bytes() == Path("here.csv").read_bytes()


@pytest.mark.parametrize("name", ["clinical.csv", "features.csv", "mine.csv"])
def test_screen_overwrites_nothing(name, study):
    Path("mine.csv").write_text("mine")
    before = Path(name).read_bytes()
    assert "overwrit" in run(*study, "--out", name, status=1).stderr
    assert Path(name).read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["analyze", "lung", "Surv(time, event) ~ sx"], "Did you mean 'sex'?"),
        (["analyze", "absent.csv", SEX], "absent.csv"),
        (["analyze", ".", SEX], "is a folder"),
        (["fit", "quantile", "lung", SEX, "--table", "worm", "--simultaneous"], "applies only"),
        (["analyze", "heart", "Surv(start, stop, event) ~ age"], "with --id."),
        (["analyze", "mgus", CAUSES], "with --cause."),
        (["analyze", "lung", SEX, "--taus", "20,50"], "The median is 0.5"),
        (["analyze", "lung", SEX, "--label", "sex"], "NAME=WORDS"),
        (["analyze", "lung", SEX, "--taus", "half"], "--taus takes numbers"),
        (["analyze", "lung", SEX, "--formats", "word"], "The choices are"),
        (["analyze", "lung", "Surv(time, event) ~ open('x')"], "cannot call 'open'"),
        (["fit", "cox", "lung", SEX, "--time-effect", "log"], "TERM=VALUE"),
        (["fit", "cox", "lung", SEX, "--out", "t.doc"], "must end with"),
        (["fit", "logrank", "lung", SEX, "--plot", "p.png"], "has no plot"),
        (["fit", "kaplan-meier", "lung", SEX, "--taus", "0.5", "--times", "9"], "different tables"),
    ],
)
def test_an_error_is_one_line_and_writes_nothing(arguments, message):
    result = run(*arguments, status=1)
    (line,) = (line for line in result.stderr.splitlines() if not line.startswith("Compiling"))
    assert line.startswith("Error: ")
    assert message in line
    assert result.stdout == ""
    assert not list(Path().iterdir())


def test_labels_are_not_markup_or_control_codes(lung):
    lung.assign(sex=lung["sex"].map({"male": "[bold]a[/x]", "female": ":smile:\x1b[2J"})).to_csv(
        "d.csv"
    )
    text = run("fit", "kaplan-meier", "d.csv", SEX).stdout
    assert "[bold]a[/x]" in text
    assert r":smile:\x1b[2J" in text
    assert "\x1b" not in text


def test_compiling_is_announced_once(capsys):
    with terminal.announce_compiling():
        for step in (1, 2):
            assert numba.njit(lambda x: x + 1)(step) == step + 1
    assert capsys.readouterr().err.count("Compiling") == 1


def test_help_loads_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "survquant", "fit", "cox", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "time-effect" in result.stdout
    assert "numpy" not in result.stderr


def test_every_example_is_listed():
    assert set(sq.datasets.names()) <= set(run("datasets").stdout.split())
    assert sq.__version__ in run("--version").stdout


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_ends_cleanly_and_keeps_the_earlier_report():
    run("analyze", "lung", "Surv(time, event) ~ 1")
    before = {file: file.read_bytes() for file in Path("report").iterdir()}
    code = (
        "import signal, survquant as sq; from survquant.cli.main import main\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler); fit = sq.quantile_regression\n"
        "sq.quantile_regression = lambda *a, **k: print(flush=True) or fit(*a, **k); main()"
    )
    arguments = ["analyze", "lung", "Surv(time, event) ~ age + sex", "--replicates", "100000"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", code, *arguments], **pipes) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        errors = process.communicate(timeout=120)[1]
    assert (process.returncode, errors) == (130, "Interrupted.\n")
    assert {file: file.read_bytes() for file in Path("report").iterdir()} == before


def test_the_tables_and_plot_of_a_frailty():
    formula = "Surv(start, stop, event) ~ treatment + (1 | id)"
    fit, command = sq.cox(formula, sq.datasets.load("bladder")), ("fit", "cox", "bladder")
    shown = run(*command, formula, "--table", "variance-components", "--csv")
    assert_same_numbers(shown.stdout, fit.variance_components())
    run(*command, formula, "--table", "random-effects", "--plot", "groups.svg")
    assert "ranked" in Path("groups.svg").read_text()
    refused = run("fit", "cox", "lung", SEX, "--table", "random-effects", status=1)
    assert "(1 | site)" in refused.output
