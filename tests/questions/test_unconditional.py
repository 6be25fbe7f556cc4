import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import survquant as sq
from studies.unconditional import cohort, recovery, true_effects
from survquant.curves.events import event_table
from survquant.quantile.bandwidth import bandwidths
from survquant.quantile.influence import sparsity

FORMULA = "Surv(time, event) ~ x + z"
DATA = cohort(300, "random", 0)
NUMBERS = ["estimate", "std_error"]


def fit(data=DATA, formula=FORMULA, taus=(0.25, 0.5), replicates=30, **options):
    return sq.unconditional_quantile_regression(
        formula, data, taus=taus, replicates=replicates, **options
    )


def slope(time, event, tau):
    table, taus = event_table(time, event), np.array([tau])
    return sparsity(table, table.survival(), taus, bandwidths(taus, len(time)))[0]


def least_squares(data, response):
    return np.linalg.lstsq(np.column_stack([np.ones(len(data)), data[["x", "z"]]]), response)[0]


@pytest.mark.parametrize("censoring", ["random", "fixed end"])
def test_it_recovers_the_effect_of_a_small_shift(censoring):
    table = recovery(censoring, true_effects(1_000_000), runs=30, replicates=30)
    assert_allclose(table["mean"], table["truth"], rtol=0.1)
    assert table["coverage"].mean() > 0.87
    assert table["warned"][0] < 0.1


def test_censoring_that_depends_on_a_covariate_is_pointed_out():
    assert "Censoring depends on the covariates" in repr(fit(cohort(300, "related to x", 0)))


def test_without_censoring_it_is_least_squares_on_the_textbook_influence():
    data = cohort(200, "none", 1)
    time = data["time"].to_numpy()
    quartile = np.sort(time)[49]
    influence = (0.25 - (time <= quartile)) * slope(time, data["event"].to_numpy(), 0.25)
    result = fit(data, taus=0.25)
    assert_allclose(result.table()["estimate"], least_squares(data, quartile + influence))
    assert result.percentiles()["estimate"][0] == quartile


def test_with_ties_the_influence_is_the_derivative_of_kaplan_meier():
    data = DATA.head(80).assign(time=np.ceil(DATA["time"]))
    time, event = data["time"].to_numpy(), data["event"].to_numpy()
    median = event_table(time, event).percentiles(0.5)
    moved = [event_table(time, event, 1 + 1e-7 * row).survival_at(median) for row in np.eye(80)]
    influence = 80 * (np.array(moved) - event_table(time, event).survival_at(median)) / 1e-7
    expected = least_squares(data, median + influence * slope(time, event, 0.5))
    assert_allclose(fit(data, taus=0.5).table()["estimate"], expected, rtol=1e-4)


def test_the_density_of_evenly_spaced_times_is_exact():
    time = np.arange(1.0, 101).repeat(3)
    assert slope(time, np.ones(300, dtype=bool), 0.3) == pytest.approx(100)


def test_order_units_weights_and_threads_do_not_matter(monkeypatch):
    data = DATA.assign(count=1 + DATA.index % 3)
    expected = fit(data, frequency_weights="count").table()[NUMBERS]
    repeated = data.loc[data.index.repeat(data["count"])].sample(frac=1, random_state=0)
    monkeypatch.setenv("SURVQUANT_THREADS", "1")
    found = fit(repeated.assign(time=repeated["time"] * 1e9, x=repeated["x"] * 1e-6)).table()
    assert_allclose(found[NUMBERS] / np.tile([1e9, 1e15, 1e9], 2)[:, None], expected)


def test_left_censoring_is_the_mirror_image():
    left = fit(DATA.assign(time=-DATA["time"]), 'Surv(time, event, side="left") ~ x + z', 0.7)
    assert_allclose(left.table()[NUMBERS], fit(taus=0.3).table()[NUMBERS] * [-1, 1])


def test_copies_within_a_cluster_add_little_precision():
    copies = pd.concat([DATA.reset_index()] * 4)
    clustered = fit(copies, replicates=200, cluster="index").table()["std_error"]
    assert_allclose(clustered, fit(replicates=200).table()["std_error"], rtol=0.25)


def test_a_percentile_past_follow_up_is_not_reached():
    table = fit(cohort(300, "fixed end", 0), taus=[0.2, 0.9]).table()
    assert table["estimate"].isna().tolist() == [False] * 3 + [True] * 3
    assert "not reached" in table["note"][3]


@pytest.mark.parametrize(
    ("time", "event"), [([2], [1]), ([2, 2, 2], [1, 1, 1]), ([0, 1, 2], [1, 0, 0])]
)
def test_one_event_time_has_no_density(time, event):
    result = fit({"time": time, "event": event}, "Surv(time, event) ~ 1", 0.2)
    assert result.table()["estimate"].isna().all()
    assert "density" in repr(result)


def test_bad_input_is_refused():
    with pytest.raises(sq.InputError, match="No row is an event"):
        fit(DATA.assign(event=0))
    with pytest.raises(sq.InputError, match="intercept"):
        fit(formula="Surv(time, event) ~ 0 + x")
    with pytest.raises(sq.InputError, match="start, stop"):
        fit(DATA.assign(start=0), "Surv(start, time, event) ~ x")


def test_other_taus_share_the_replicates_and_are_drawn():
    result = pickle.loads(pickle.dumps(fit(taus=None)))
    pd.testing.assert_frame_equal(result.at([0.25, 0.5]).table(), fit().table())
    assert [axes.get_title() for axes in result.plot().axes] == ["x", "z"]
