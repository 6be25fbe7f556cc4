import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import survquant as sq
from studies.laplace import coverage
from studies.powell import excess_over_brute_force, objective, our_objectives, simulated_set
from survquant.errors import InputError

# The objective at R quantreg 6.1's crq(Curv(y, limit, ctype = "right") ~ ., method = "Powell"),
# for the study's first sets at taus 0.25, 0.5 and 0.75. NaN is where crq failed.
CRQ = [
    [np.nan, 14.8, np.nan],
    [25.839981, 26.616376, 17.26284],
    [44.46863, 40.219327, 30.546488],
    [150.260778, 156.508842, 96.745855],
    [326.108165, 304.890515, np.nan],
    [13.208272, 11.850369, 6.547897],
    [28.412504, 31.269097, 21.517433],
    [59.661507, 58.394597, 33.275],
    [90.25207, 68.845874, 34.422937],
    [307.919082, 326.135764, 221.936264],
    [11.590935, 11.291276, 7.832758],
    [24.999629, 17.959766, 10.521637],
]
FORMULA = "Surv(y, y < limit) ~ x1 + x2 + x3"


def powell(formula, data, taus=(0.25, 0.5), limit="limit", replicates=0, **options):
    return sq.quantile_regression(
        formula, data, taus=taus, method="powell", censoring_time=limit, replicates=replicates,
        **options,
    )  # fmt: skip


@pytest.fixture(scope="module")
def data():
    return simulated_set(2)


@pytest.mark.parametrize("n", [10, 30])
def test_it_equals_brute_force_on_tiny_sets(n):
    assert_allclose(excess_over_brute_force(n, range(8)), 0, atol=1e-9)


@pytest.mark.parametrize("seed", range(len(CRQ)))
def test_its_objective_is_no_higher_than_crqs(seed):
    theirs = np.nan_to_num(CRQ[seed], nan=np.inf)
    assert (our_objectives(simulated_set(seed)) <= theirs + 1e-6).all()


def test_the_reported_objective_is_that_of_the_estimates(data):
    fit = powell(FORMULA, data, 0.25)
    expected = objective(data, 0.25, fit.table()["estimate"].to_numpy())
    assert_allclose(fit.details["objective"]["objective"], expected)


def test_limits_that_never_bind_give_ordinary_quantile_regression():
    lung, formula = sq.datasets.load("lung"), "Surv(time) ~ age + sex"
    ordinary = sq.quantile_regression(formula, lung, taus=[0.25, 0.5], replicates=0).table()
    for limit in (1e6, "never"):
        table = powell(formula, lung.assign(never=np.inf), limit=limit).table()
        assert_allclose(table["estimate"], ordinary["estimate"])


def test_groups_get_their_own_percentiles_until_the_limit():
    frame = pd.DataFrame({"t": [1, 2, 3, 4, 5, 2, 6, 9, 9, 9], "g": [0] * 5 + [1] * 5})
    fit = powell("Surv(t, t < 9) ~ g", frame, [0.2, 0.4, 0.5], limit=9)
    assert_allclose(fit.table()["estimate"], [1, 1, 2, 4, 3, np.nan])
    assert fit.table()["note"].iloc[-1] == "not reached"


def test_a_detection_limit_is_the_mirror_image(data):
    mirrored = data.assign(y=-data["y"], limit=-data["limit"])
    left = powell('Surv(y, y > limit, side="left") ~ x1 + x2 + x3', mirrored, 0.75)
    right = powell(FORMULA, data, 0.25)
    assert_allclose(left.table()["estimate"], -right.table()["estimate"])
    assert_allclose(left.details["objective"], [[0.75, right.details["objective"].iloc[0, 1]]])


def test_it_recovers_a_median_that_is_often_below_the_detection_limit():
    random = np.random.default_rng(0)
    x = random.normal(size=4_000)
    level = np.exp(x + random.normal(size=4_000) * np.exp(0.3 * x))
    frame = pd.DataFrame({"x": x, "level": np.maximum(level, 1.2)})
    fit = powell('Surv(log(level), level > 1.2, side="left") ~ x', frame, 0.5, 1.2, 50)
    table = fit.table(level=0.99)
    assert (table["lower"] < [0, 1]).all()
    assert (table["upper"] > [0, 1]).all()
    assert (table["std_error"] < 0.15).all()


def test_a_logged_response_takes_its_limit_logged_or_not(data):
    frame = data.assign(time=np.exp(data["y"]), end=np.exp(data["limit"]))
    expected = powell(FORMULA, data).table()["estimate"]
    for limit in ("end", "limit"):
        fit = powell("Surv(log(time), y < limit) ~ x1 + x2 + x3", frame, limit=limit)
        assert_allclose(fit.table()["estimate"], expected)


def test_weights_row_order_and_units(data):
    counts = np.arange(len(data)) % 3 + 1
    weighted = powell(FORMULA, data.assign(w=counts), replicates=30, frequency_weights="w")
    repeated = data.loc[data.index.repeat(counts)].sample(frac=1, random_state=0)
    repeated[["y", "limit"]] *= 1e6
    table = pickle.loads(pickle.dumps(powell(FORMULA, repeated, replicates=30))).table()
    columns = ["estimate", "std_error"]
    assert_allclose(table[columns] / 1e6, weighted.table()[columns], rtol=1e-6)


def test_equal_rows_keep_their_own_censoring_times():
    frame = simulated_set(14, 30).round({"y": 0, "limit": 0, "x2": 0})
    frame = pd.concat([frame, frame.query("y < limit").eval("limit = limit + 1")])
    fit = powell("Surv(y, y < limit) ~ x1", frame, 0.5)
    expected = objective(frame, 0.5, fit.solution.estimate.values[0])
    assert_allclose(fit.details["objective"]["objective"], expected)


def test_percentiles_past_the_limit_are_not_reached():
    truth = sq.simulate.cohort(400, 2, censoring=0.8, fixed_end=True)
    formula = f"Surv(time, event) ~ {truth.terms}"
    table = powell(formula, truth.data, 0.9, "censoring_time", replicates=20).table()
    assert table["estimate"].isna().all()
    assert set(table["note"]) == {"not reached"}


def test_intervals_cover_the_truth():
    options = {"method": "powell", "censoring_time": "censoring_time", "replicates": 50}
    assert 0.9 < coverage(200, 3, 0.25, 0.4, 30, **options) < 0.99


@pytest.mark.parametrize(
    ("time", "terms", "expected"),
    [
        ([7], "1", [7]),
        ([3, 3, 3, 3], "x", [3, 0]),
        ([0, 0, 0, 9], "1", [0]),
        ([1, 9, 9, 9, 9], "1", [np.nan]),
        ([9, 9, 1, 9, 9], "x + I(x^2)", [np.nan] * 3),
    ],
)
def test_degenerate_cohorts(time, terms, expected):
    frame = pd.DataFrame({"time": time, "x": np.arange(len(time))})
    table = powell(f"Surv(time, time < 9) ~ {terms}", frame, 0.5, 9, replicates=20).table()
    assert_allclose(table["estimate"], expected, atol=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"limit": None}, "needs censoring_time"),
        ({"limit": "limt"}, "no column 'limt'"),
        ({"limit": [1, 2]}, "one number"),
        ({"limit": np.nan}, "finite"),
        ({"limit": 1}, "contradicts y in .*rows"),
        ({"limit": 1000}, "contradicts y in .*rows"),
        ({"limit": "gaps"}, "'gaps' is missing in row 3"),
        ({"resampling": "coarse"}, "coarse"),
    ],
)
def test_bad_options(data, options, message):
    with pytest.raises(InputError, match=message):
        powell(FORMULA, data.assign(gaps=data["limit"].mask(data.index == 3)), **options)
