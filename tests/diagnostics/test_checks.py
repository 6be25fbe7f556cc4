import io
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special

import survquant as sq
from studies.quantile_diagnostics import cohort
from tests.losses import check_loss

FORMULA = "Surv(time, event) ~ age + sex + ecog"
SIMULATED = "Surv(y, event) ~ treated + age + dose"
CHECKS = ["effect_tests", "lack_of_fit", "worm", "crossings", "cross_validate"]


def fitted(data, formula=FORMULA, **options):
    return sq.quantile_regression(formula, data, **{"taus": [0.2, 0.4, 0.6]} | options)


def assert_same(one, other, **tolerance):
    pd.testing.assert_frame_equal(one, other, check_dtype=False, **{"rtol": 1e-5} | tolerance)


@pytest.mark.parametrize("check", CHECKS)
def test_row_order_and_units_do_not_matter(lung, check):
    shuffled = lung.sample(frac=1, random_state=1).assign(age=lambda d: d["age"] * 1e6 + 5)
    first, second = (getattr(fitted(data), check)() for data in (lung, shuffled))
    assert_same(first.table(), second.table())
    assert repr(pickle.loads(pickle.dumps(first))) == repr(first)


def test_frequency_weights_are_repeated_rows(lung):
    lung["count"] = np.arange(len(lung)) % 3 + 1
    weighted = fitted(lung, frequency_weights="count")
    repeated = fitted(lung.loc[lung.index.repeat(lung["count"])])
    for check in ("effect_tests", "worm", "crossings"):
        assert_same(getattr(weighted, check)().table(), getattr(repeated, check)().table())
    assert_same(weighted.worm("age").table(), repeated.worm("age").table())
    assert_same(*(fit.cross_validate().table()[["loss"]] for fit in (weighted, repeated)))
    one, other = (fit.lack_of_fit().table() for fit in (weighted, repeated))
    np.testing.assert_allclose(one["statistic"], other["statistic"], rtol=1e-5)
    np.testing.assert_allclose(one["p_value"], other["p_value"], atol=0.07)


@pytest.mark.parametrize("options", [{"cluster": "person"}, {"sampling_weights": "weight"}])
def test_copies_and_large_sampling_weights_add_no_evidence(lung, options):
    lung = lung.assign(person=lung.index, weight=50.0)
    data = pd.concat([lung] * 4) if "cluster" in options else lung
    plain, copied = fitted(lung), fitted(data, **options)
    statistics = [fit.lack_of_fit().table()["statistic"] for fit in (plain, copied)]
    np.testing.assert_allclose(*statistics, rtol=0.03)
    widths = [fit.worm().table()["lower"].mean() for fit in (plain, copied)]
    assert widths[1] == pytest.approx(widths[0], rel=0.05)
    explained = [fit.cross_validate().table()["explained"].mean() for fit in (plain, copied)]
    assert explained[1] == pytest.approx(explained[0], abs=0.02)


def test_left_censoring_is_the_mirror_of_right():
    data = cohort(300, 0, wrong=True).assign(flipped=lambda d: 200 - d["y"])
    right = fitted(data, SIMULATED)
    formula = 'Surv(flipped, event, side="left") ~ treated + age + dose'
    left = fitted(data, formula, taus=[0.4, 0.6, 0.8])
    ours, theirs = (fit.lack_of_fit() for fit in (left, right))
    assert_same(*(one.table()[["statistic", "p_value"]].head(3) for one in (ours, theirs)))
    np.testing.assert_allclose(
        ours.paths["age"].sums[0], -theirs.paths["age"].sums[0, ::-1], atol=1e-6
    )
    worms = [fit.worm(data["noise"] > 0).table() for fit in (left, right)]
    means = [worm.groupby("group")["estimate"].mean() for worm in worms]
    np.testing.assert_allclose(means[0], -means[1], atol=0.02)
    losses = [fit.cross_validate().table().groupby("model")["loss"].sum() for fit in (left, right)]
    np.testing.assert_allclose(*losses, rtol=0.03)


@pytest.mark.parametrize(
    "options",
    [
        {"method": "portnoy"},
        {"method": "peng-huang"},
        {"method": "laplace", "scale": "~ x1"},
        {"method": "powell", "censoring_time": "censoring_time"},
    ],
)
def test_every_method_has_every_check(options):
    data = sq.simulate.cohort(200, fixed_end=True, censoring=0.2).data
    data.loc[3, "x2"] = np.nan
    formula = "Surv(log(time), event) ~ x1 + x2"
    fit, exact = fitted(data, formula, replicates=40, **options), fitted(data, formula)
    assert fit.effect_tests().table()["p_value"][2] < 0.05
    assert_same(fit.lack_of_fit().table()[["variable"]], exact.lack_of_fit().table()[["variable"]])
    assert fit.worm().table()["estimate"].abs().max() < 0.3
    assert fit.crossings().table()["share"].max() < 0.1
    losses = fit.cross_validate({"exact": exact}).table().set_index("model")["loss"]
    np.testing.assert_allclose(losses["this model"], losses["exact"], rtol=0.1)


def test_at_one_tau_the_effect_test_is_walds(lung):
    fit = fitted(lung, taus=0.5)
    tests = fit.effect_tests().table()
    scores = (fit.table()["estimate"] / fit.table()["std_error"])[1:]
    np.testing.assert_allclose(tests["statistic"][::2], scores**2, rtol=0.01)
    assert set(tests["note"][1::2]) == {"needs two taus or more"}


def test_a_term_is_tested_whole_whatever_its_reference(lung):
    lung = lung[lung["ecog"] < 3].assign(pair=lambda d: d.index // 2)
    tables = [
        fitted(lung, f"Surv(time, event) ~ factor(ecog, ref={reference})", cluster="pair")
        .effect_tests()
        .table()
        for reference in (0, 2)
    ]
    assert len(tables[0]) == 2
    np.testing.assert_allclose(*(table["statistic"] for table in tables))


def test_taus_beyond_reach_are_left_out_and_named(lung):
    fit = fitted(lung, taus=[0.2, 0.5, 0.995])
    tests = fit.effect_tests().table()
    assert (tests["last_tau"] == 0.5).all()
    assert tests["note"].str.contains("1 of 3 taus").all()
    early = fitted(lung.assign(event=lung["event"] * (lung["time"] < 200)))
    test = early.at([0.1, 0.2, 0.9]).lack_of_fit()
    assert test.table()["last_tau"].max() == 0.2
    assert "does not reach tau = 0.9" in repr(test)


def test_a_spline_mends_the_curve_that_the_test_finds():
    data = cohort(600, 0, wrong=True)
    found = [
        fitted(data, f"Surv(y, event) ~ treated + {age} + dose + noise", replicates=0)
        .lack_of_fit(between=(0.1, 0.6))
        .summary_table()
        .set_index("variable")["p_value"]
        for age in ("age", "rcs(age, knots=5)")
    ]
    assert found[0]["age"] == found[0]["overall"] == 0.001
    assert min(found[0]["dose"], found[1]["age"], found[1]["overall"]) > 0.05


def test_a_missing_interaction_shows_along_the_fitted_values():
    random = np.random.default_rng(0)
    a, b = random.integers(0, 2, (2, 400))
    data = {"y": 9 + a + 2 * b + 2 * a * b + random.standard_normal(400), "a": a, "b": b}
    assert fitted(data, "Surv(y) ~ a + b").lack_of_fit().table()["p_value"][0] < 0.01
    saturated = fitted(data, "Surv(y) ~ a * b").lack_of_fit()
    assert saturated.table().empty
    with pytest.raises(sq.InputError, match="fits every group freely"):
        saturated.plot()


def test_the_worm_of_an_omitted_group_has_its_closed_form():
    random = np.random.default_rng(0)
    group = pd.Series(np.arange(20_000) % 2, name="arm")
    y, end = 20 + group + random.standard_normal(20_000), 18 + random.exponential(6, 20_000)
    fit = fitted({"y": np.minimum(y, end), "event": y <= end}, "Surv(y, event) ~ 1", replicates=0)
    worm = fit.worm(group).table().query("0.15 < tau < 0.7")
    own = special.ndtri(worm["tau"]) + worm["group"]
    truth = special.ndtri((special.ndtr(own) + special.ndtr(own - 1)) / 2)
    np.testing.assert_allclose(worm["estimate"], truth - special.ndtri(worm["tau"]), atol=0.04)
    assert fit.worm().table()["estimate"].abs().max() < 0.01


def test_crossings_match_the_fitted_planes(lung):
    lung = lung.dropna(subset="ecog")
    fit = fitted(lung, taus=np.arange(1, 16) / 20, replicates=0)
    falls = fit.model.cohort.x @ np.diff(fit.coefficients, axis=0).T < -1e-6
    table = fit.crossings().table()
    assert table["crossed"].tolist() == [*falls.sum(axis=0), falls.any(axis=1).sum()]
    assert table["crossed"].iloc[-1] > 0
    groups = fitted(lung, "Surv(time, event) ~ sex", taus=fit.taus, replicates=0)
    assert not groups.crossings().table()["crossed"].any()


def test_the_loss_allows_for_censoring_that_depends_on_a_covariate():
    random = np.random.default_rng(0)
    x = random.integers(0, 2, 20_000)
    time, end = random.weibull(2, len(x)) * (1 + 2 * x), random.exponential(np.where(x, 2, 50))
    whole = pd.DataFrame({"x": x, "time": time, "event": True})
    seen = whole.assign(time=np.minimum(time, end), event=time <= end)
    truth, found = (
        fitted(data, "Surv(time, event) ~ x", replicates=0).cross_validate(horizon=4).table()
        for data in (whole, seen)
    )
    ours = truth["model"] == "this model"
    np.testing.assert_allclose(found["loss"][ours], truth["loss"][ours], rtol=0.03)


@pytest.mark.parametrize(("terms", "censoring"), [("x1 + x2", 0), ("1", 0.4)])
def test_leave_one_out_loss_matches_refitting_by_hand(terms, censoring):
    data = sq.simulate.cohort(40, 2, censoring=censoring).data
    formula = f"Surv(log(time), event) ~ {terms}"
    predicted = [
        fitted(data.drop(row), formula, replicates=0).predict(data.loc[[row]], original_scale=True)
        for row in data.index
    ]
    estimates = np.array([one["estimate"] for one in predicted])
    outcome = data["time"].to_numpy(), data["event"].to_numpy() == 1
    expected = check_loss(*outcome, estimates, [0.2, 0.4, 0.6], horizon=900)
    table = fitted(data, formula).cross_validate(folds=40, horizon=900).table()
    np.testing.assert_allclose(table.query("model == 'this model'")["loss"], expected)


def test_cross_validation_prefers_the_true_model():
    data = sq.simulate.cohort(400, 2).data
    noise = {f"z{at}": np.random.default_rng(at + 1).standard_normal(400) for at in range(25)}
    true, small, large = (
        fitted(data.assign(**noise), f"Surv(log(time), event) ~ {terms}", replicates=0)
        for terms in ("x1 + x2", "x1", "x1 + x2 + " + " + ".join(noise))
    )
    table = true.cross_validate({"small": small, "large": large}).table()
    assert table.groupby("model")["loss"].sum().idxmin() == "this model"
    assert (table.query("model == 'no covariates'")["explained"] == 0).all()


def test_a_level_with_one_subject_does_not_stop_cross_validation(lung):
    fit = fitted(lung, "Surv(time, event) ~ factor(ecog)", replicates=0)
    assert fit.cross_validate().table()["loss"].notna().all()


def test_plots_draw_users_text_as_typed(lung):
    lung = lung.rename(columns={"age": r"$\age$"})
    fit = fitted(lung, r"Surv(time, event) ~ `$\age$` + sex + ecog", replicates=0)
    test = fit.lack_of_fit()
    figures = [test.plot(), test.plot(0.4), fit.worm().plot(), fit.worm(r"$\age$").plot()]
    assert [len(figure.axes) for figure in figures] == [3, 3, 1, 4]
    np.testing.assert_allclose(
        figures[1].axes[0].lines[-1].get_ydata(), test.paths[r"$\age$"].sums[0, 1, :-1]
    )
    figures[0].savefig(io.BytesIO(), dpi=30)
    figures[3].savefig(io.BytesIO(), dpi=30)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit, _: fit.effect_tests(between=(0.5, 0.2)), "two rising taus"),
        (lambda fit, _: fit.lack_of_fit(between=(10, 50)), "The median is 0.5"),
        (lambda fit, _: fit.lack_of_fit().plot(0.33), "choices are"),
        (lambda fit, _: fit.lack_of_fit().plot([0.2, 0.4]), "one finite number"),
        (lambda fit, _: fit.worm("agee"), "Did you mean 'age'"),
        (lambda fit, data: fit.worm(data["karnofsky"][::-1]), "same rows"),
        (lambda fit, data: fit.worm(data["time"].astype(str) + " days"), "groups"),
        (lambda fit, _: fit.at(0.5).crossings(), "two or more taus"),
        (lambda fit, _: fit.cross_validate(folds=1), "folds must be"),
        (lambda fit, _: fit.cross_validate(horizon=5000), "after the end of follow-up"),
        (lambda fit, _: fit.cross_validate([fit]), "must name"),
        (
            lambda fit, d: fit.cross_validate({"a": fitted(d, "Surv(time, event) ~ 1")}),
            "other rows",
        ),
        (lambda fit, d: fit.cross_validate({"a": fitted(d, "Surv(time) ~ ecog")}), "another outc"),
        (lambda _, data: fitted(data, replicates=0).effect_tests(), "without replicates=0"),
        (lambda _, data: fitted(data, cluster="sex").cross_validate(), "There are 2"),
    ],
)
def test_bad_requests_are_refused(lung, call, message):
    with pytest.raises(sq.InputError, match=message):
        call(fitted(lung, replicates=20), lung)


@pytest.mark.parametrize("outcome", ["Surv(start, time, event)", "Interval(time, upper)"])
def test_other_censoring_gets_the_checks_that_apply(outcome):
    data = sq.simulate.cohort(200).data
    data = data.assign(start=0.0, upper=np.where(data["event"], data["time"] * 1.1, np.inf))
    fit = fitted(data, f"{outcome} ~ x1 + x2", replicates=30)
    assert fit.effect_tests().table()["p_value"].notna().all()
    assert fit.crossings().table()["subjects"].max() == 200
    for check in (fit.lack_of_fit, fit.worm, fit.cross_validate):
        with pytest.raises(sq.InputError, match="cannot take"):
            check()


@settings(max_examples=30)
@given(
    st.lists(
        st.tuples(st.integers(0, 4), st.booleans(), st.integers(0, 3)), min_size=1, max_size=14
    ),
    st.sampled_from(["1", "x", "x + z", "0 + factor(x)"]),
    st.sampled_from([1e-9, 1.0, 1e12]),
)
def test_tiny_tied_cohorts_give_an_answer_or_a_clear_error(rows, terms, unit):
    data = pd.DataFrame(rows, columns=["time", "event", "x"])
    data = data.assign(time=data["time"] * unit, z=np.sin(data.index))
    for check in CHECKS:
        try:
            fit = fitted(data, f"Surv(time, event) ~ {terms}", replicates=20)
            result = getattr(fit, check)()
        except sq.InputError:
            continue
        assert result.title in repr(result)
        for p_value in result.table().get("p_value", pd.Series()).dropna():
            assert 0 < p_value <= 1


@pytest.mark.parametrize("unit", [1, 1e-6, 1e6])
def test_a_skewed_column_is_cut_into_groups_of_equal_size(unit):
    lung = sq.datasets.load("lung")
    fit = sq.quantile_regression("Surv(time, event) ~ sex", lung, replicates=0)
    marker = unit * pd.Series(np.random.default_rng(0).lognormal(0, 2.5, len(lung)))
    groups = fit.worm(marker).table()["group"].unique()
    cuts = [float(label.split()[0].lstrip(">")) for label in groups[1:]]
    assert np.allclose([(marker <= cut).mean() for cut in cuts], [0.25, 0.5, 0.75], atol=0.005)


def test_labels_given_to_a_fit_reach_its_checks_at_other_taus():
    lung = sq.datasets.load("lung")
    fit = sq.quantile_regression("Surv(time, event) ~ age", lung, replicates=20)
    labelled = fit.with_labels({"age": "Age, years"})
    assert "Age, years" in repr(labelled.effect_tests(between=(0.2, 0.5)))
    assert labelled.lack_of_fit().plot(0.1 + 0.2).axes[0].get_xlabel() == "Age, years"
