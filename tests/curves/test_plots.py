import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import survquant as sq
from survquant.cli.main import app
from survquant.plots.curves import CurvePanel, plot_curve_panels, plot_curves

SEX = "Surv(time, event) ~ sex"


def curves(axes):
    return {line.get_label(): line for line in axes.lines if not line.get_label().startswith("_")}


def test_the_plot_shows_the_curves_numbers_at_risk_and_guides(lung):
    fit = sq.kaplan_meier(SEX, lung)
    axes, below = fit.plot(taus=0.5).axes
    women = fit.table().query("group == 'female'")
    assert_allclose(
        curves(axes)["female"].get_xydata(), [[0, 1], *women[["time", "estimate"]].values]
    )
    assert [text.get_text() for text in below.texts[:3]] == ["90", "66", "26"]
    assert [[426, 0], [426, 0.5]] in [line.get_xydata().tolist() for line in axes.lines]


@pytest.mark.parametrize(
    ("scale", "change"), [("incidence", lambda s: 1 - s), ("log-log", lambda s: np.log(-np.log(s)))]
)
def test_other_scales(lung, scale, change):
    fit = sq.kaplan_meier(SEX, lung)
    time, height = curves(fit.plot(scale=scale).axes[0])["male"].get_data()
    assert_allclose(height, change(fit.at(time).query("group == 'male'")["estimate"]))


def test_a_large_curve_is_thinned_below_what_print_can_show():
    fit = sq.kaplan_meier("Surv(time, event) ~ 1", sq.simulate.cohort(50_000).data)
    time, height = curves(fit.plot().axes[0])["all"].get_data()
    table = fit.table()
    assert len(time) < 8_100
    drawn = height[np.searchsorted(time, table["time"], "right") - 1]
    assert_allclose(drawn, table["estimate"], atol=1e-3)


def test_every_plot_renders_labels_as_text(mgus):
    data = mgus.assign(sex=np.where(mgus["sex"] == "male", r"$\nonsense$", "_b"))
    risks = sq.cumulative_incidence("Surv(time, cause) ~ sex", data)
    others = [call("Surv(time, death) ~ sex", data) for call in (sq.nelson_aalen, sq.turnbull)]
    for figure in (risks.plot(), risks.plot(cause=2, until=90), *(fit.plot() for fit in others)):
        figure.savefig(io.BytesIO(), format="png", dpi=30)
        assert len(figure.axes[0].get_legend().texts) == 2


@pytest.mark.parametrize(("time", "event"), [([0], [1]), ([2, 3], [0, 0])])
def test_degenerate_curves_render(time, event):
    fit = sq.kaplan_meier("Surv(time, event) ~ 1", {"time": time, "event": event})
    fit.plot(taus=0.5).savefig(io.BytesIO(), format="png", dpi=30)
    with pytest.raises(sq.InputError, match="between 0 and 1"):
        fit.plot(scale="log-log")


def test_too_many_curves_are_refused():
    with pytest.raises(sq.InputError, match="Combine groups"):
        plot_curves(pd.DataFrame({"group": range(40), "time": 1.0, "estimate": 0.5}))


def test_censoring_is_marked_on_every_curve_or_on_none(lung):
    def marks(fit):
        return [
            len(line.get_xdata()) for line in fit.plot().axes[0].lines if line.get_marker() == "|"
        ]

    times = lung.query("event == 0").groupby("sex", observed=True)["time"].nunique()
    assert marks(sq.kaplan_meier(SEX, lung)) == times.tolist()
    assert not marks(
        sq.kaplan_meier("Surv(time, event) ~ cut(x2, [2])", sq.simulate.cohort(5000).data)
    )


def written(axes):
    """The notes of a panel, whether they found room inside it or stand above it."""
    return "\n".join(
        [*(note.txt.get_text() for note in axes.artists), axes.get_title("left")]
    ).strip()


def test_a_figure_can_be_finished(lung):
    words = {"title": "Costs in $", "xlabel": "Days", "legend_title": "", "size": (5, 4)}
    axes = {"xticks": 180, "xlim": (0, 720), "yticks": [0.5, 1], "ylim": (0.5, 1), "percent": True}
    fit = sq.kaplan_meier(SEX, lung)
    figure = fit.plot(**words, **axes)
    figure.savefig(io.BytesIO(), format="png", dpi=30)
    panel, below = figure.axes
    assert (panel.get_xlabel(), panel.get_ylabel()) == ("Days", "Survival (%)")
    assert [label.get_text() for label in panel.get_yticklabels()] == ["50", "100"]
    assert (panel.get_xlim(), tuple(figure.get_size_inches())) == ((0, 720), (5, 4))
    at_risk = fit.at([0, 180, 360, 540, 720])["at_risk"][:5]
    assert [float(text.get_text()) for text in below.texts[:5]] == at_risk.tolist()


@pytest.mark.parametrize(
    "options",
    [
        *({"xticks": step} for step in (0, -1, 1e-9, "monthly")),
        *({"ylim": ends} for ends in ((1, 0), (0, 100), 1)),
        {"xlim": (0, 9), "until": 9},
        {"size": (800, 600)},
        {"xlab": "Days"},
        {"annotate": True},
        {"percent": True, "scale": "log-log"},
    ],
)
def test_options_that_cannot_be_drawn_are_refused(lung, options):
    with pytest.raises(sq.InputError):
        sq.kaplan_meier(SEX, lung).plot(**options)


def test_ratios_and_tests_are_written_in_the_words_of_the_labels(lung):
    """R's coxph gives 1.7007 (1.2255 to 2.3602), and survdiff p = 0.0013."""
    data = sq.with_labels(lung, {"sex": "Sex", "sex[male]": "Men", "time": "Days"})
    notes = [sq.cox(SEX, data), sq.logrank(SEX, data), "Mine"]
    panel, below = sq.kaplan_meier(SEX, data).plot(annotate=notes).axes
    assert written(panel).splitlines() == [
        "Hazard ratio (95% CI)",
        "Men vs female: 1.70 (1.23 to 2.36)",
        "Log-rank p = 0.001",
        "Mine",
    ]
    assert (list(curves(panel)), below.texts[-1].get_text()) == (["female", "Men"], "Men")
    assert (panel.get_xlabel(), panel.get_legend().get_title().get_text()) == ("Days", "Sex")
    model = sq.cox(f"{SEX} + age + strata(ecog)", data)
    (panel,) = model.adjusted_curves("sex").plot(annotate=model).axes
    assert written(panel).startswith("Adjusted stratified hazard ratio (95% CI)\nMen vs female")
    assert list(curves(panel)) == ["female", "Men"]
    assert "n = 227" in written(sq.kaplan_meier(SEX, data).plot(annotate=model).axes[0])


def test_a_ratio_that_is_not_the_curves_own_is_refused(lung):
    other = "Surv(time, event) ~ ecog"
    fits = [sq.cox(other, lung), sq.logrank(other, lung), sq.cox(f"{SEX} * age", lung)]
    for fit in (*fits, sq.cox(SEX, lung, time_effects={"sex": [200]})):
        with pytest.raises(sq.InputError, match=r"groups|no single ratio"):
            sq.kaplan_meier(SEX, lung).plot(annotate=fit)


def test_each_cause_gets_its_own_ratio_and_test(mgus):
    formula = "Surv(time, cause) ~ sex"
    fit = sq.cumulative_incidence(formula, mgus)
    first, _, second, _ = fit.plot(
        annotate=[sq.fine_gray(formula, mgus, cause=2), fit.gray_test()]
    ).axes
    assert written(first) == f"Gray's test p = {fit.gray_test()['p_value'][0]:.2f}"
    assert written(second).startswith("Subdistribution hazard ratio")


@pytest.mark.parametrize(
    ("command", "words"),
    [
        (["kaplan-meier", "--annotate", "--stratify", "ecog"], "Stratified log-rank p"),
        (["nelson-aalen", "--annotate", "--no-bands"], "male vs female: 1.70"),
        (["cumulative-incidence", "--annotate", "--cause", "1"], "s test p = 0.002"),
        (["adjusted-curves", "--by", "the sex", "--annotate"], "male vs female: 1.70"),
        (["turnbull", "--note", "Mine"], "Mine"),
    ],
)
def test_figures_are_finished_from_the_command_line(lung, tmp_path, command, words):
    lung.rename(columns={"sex": "the sex"}).to_csv(data := tmp_path / "lung.csv", index=False)
    call = ["fit", *command, str(data), "Surv(time, event) ~ `the sex`", "--xticks", "365"]
    assert "Add --plot" in CliRunner().invoke(app, call).output
    CliRunner().invoke(
        app, [*call, "--plot", str(file := tmp_path / "a.svg")], catch_exceptions=False
    )
    assert words in file.read_text()
    assert "730" in file.read_text()


def test_the_groups_of_a_markers_panel_are_drawn_as_typed():
    table = pd.DataFrame({"group": [0, 0, 1, 1], "time": [0, 1] * 2, "estimate": [1, 0.4] * 2})
    names = [r"Low, $5\x or $6", "_High"]
    at_risk = lambda times: np.ones((2, len(times)))  # noqa: E731
    panel = CurvePanel("marker", table.assign(censored=0), at_risk, names, names)
    figure = plot_curve_panels([panel], "Time", "", weighted=False, ylabel="Survival")
    figure.draw_without_rendering()
    assert len(figure.axes[0].get_legend().get_texts()) == 2


@pytest.mark.parametrize("ends", [(0.1, 0.2, 0.3), (0.05, 0.5, 0.95)])
def test_a_panels_legend_covers_no_curve(ends):
    time, names = (
        np.linspace(0, 1, 50),
        ["Low (0.1 to 2.3)", "Middle (2.3 to 4.5)", "High (4.5 to 9)"],
    )
    curves = [
        {"group": end, "time": time, "estimate": end ** (time**0.3), "censored": 0} for end in ends
    ]
    panel = CurvePanel(
        "marker",
        pd.concat(map(pd.DataFrame, curves)),
        lambda times: np.ones((3, len(times))),
        names,
        names,
    )
    figure = plot_curve_panels([panel] * 2, "Time", "", weighted=False, ylabel="Survival")
    figure.draw_without_rendering()
    axes = figure.axes[0]
    box = axes.get_legend().get_window_extent()
    assert not box.overlaps(axes.title.get_window_extent())
    for line in axes.lines:
        assert not line.get_path().transformed(axes.transData).intersects_bbox(box, filled=False)
