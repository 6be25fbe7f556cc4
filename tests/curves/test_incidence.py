import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import survquant as sq

SEX, ONE = "Surv(time, cause) ~ sex", "Surv(time, cause) ~ 1"


def test_tied_causes_need_no_tie_breaking():
    found = sq.cumulative_incidence(ONE, {"time": [1, 1, 2, 3], "cause": [1, 2, 1, 0]}).at([1, 2])
    assert_allclose(found["estimate"], [0.25, 0.5, 0.25, 0.25])
    assert_allclose(found["std_error"] ** 2, [3 / 64, 1 / 16, 3 / 64, 3 / 64])  # binomial


def test_curves_match_r_survival(mgus):
    found = sq.cumulative_incidence(SEX, mgus).at(120)
    expected = [
        [0.07388566438, 0.010769797376, 0.05462958167, 0.09684404627],
        [0.05531024065, 0.008644316552, 0.04003866659, 0.07396755617],
        [0.48049004577, 0.020804914518, 0.43914645655, 0.52057963236],
        [0.57517848888, 0.018938592254, 0.53712446820, 0.61130272115],
    ]
    assert list(found.columns[:3]) == ["cause", "group", "time"]
    assert_allclose(found[["estimate", "std_error", "lower", "upper"]], expected)


def test_gray_matches_r_cmprsk(mgus):
    plain = sq.cumulative_incidence(SEX, mgus).gray_test()
    assert_allclose(plain["statistic"], [1.194507825, 11.651259012])
    stratified = sq.cumulative_incidence(f"{SEX} + strata(age > 70)", mgus).gray_test(power=1)
    assert_allclose(stratified["statistic"], [1.74770755, 26.84491702])


def test_incidences_and_event_free_survival_sum_to_one(tied):
    options = {"sampling_weights": "weight"}
    fit = sq.cumulative_incidence("Surv(entry, time, cause) ~ arm", tied, **options)
    free = fit.event_free().table()
    total = fit.table().groupby(["group", "time"])["estimate"].sum()
    assert_allclose(total.to_numpy() + free["estimate"], 1)
    direct = sq.kaplan_meier("Surv(entry, time, event) ~ arm", tied, **options)
    pd.testing.assert_frame_equal(free, direct.table())


def test_named_causes_and_censoring(mgus):
    named = mgus.assign(cause=mgus["cause"].map({0: "well", 1: "cancer", 2: "death"}))
    fit = sq.cumulative_incidence(SEX, named, censored="well")
    assert fit.gray_test()["cause"].tolist() == ["cancer", "death"]
    with pytest.raises(sq.InputError, match="censored="):
        sq.cumulative_incidence(SEX, named)


def test_gray_with_a_singular_variance_drops_degrees_of_freedom():
    data = {"time": [2, 3, 4, 5, 1, 6], "cause": [1, 1, 1, 0, 0, 2], "arm": [0, 1, 0, 1, 2, 1]}
    table = sq.cumulative_incidence("Surv(time, cause) ~ arm", data).gray_test()
    assert table["df"].tolist() == [1, 0]
    assert np.isnan(table["p_value"][1])
    assert table["note"][1]


def test_what_has_no_meaning_is_refused(mgus):
    with pytest.raises(sq.InputError, match="fine_gray"):
        sq.cumulative_incidence(SEX, mgus, sampling_weights="age").gray_test()
    with pytest.raises(sq.InputError, match="two or more groups"):
        sq.cumulative_incidence(ONE, mgus).gray_test()
    bladder = sq.datasets.load("bladder")
    with pytest.raises(sq.InputError, match="followed after an event"):
        sq.cumulative_incidence("Surv(start, stop, event) ~ 1", bladder, id="id")


def test_gray_matches_r_cmprsk_with_many_groups_and_strata():
    """R: cuminc(time, cause, group, stratum)$Tests."""
    i = np.arange(1_200)
    data = {"time": 1 + i * 37 % 331 + i % 12 * 3, "cause": (i * i + i // 7) % 3}
    formula = "Surv(time, cause) ~ group + strata(stratum)"
    fit = sq.cumulative_incidence(formula, data | {"group": i % 12, "stratum": i % 5})
    assert_allclose(fit.gray_test()["statistic"], [6.20328084766, 16.42533062709], rtol=1e-9)


def test_several_powers_are_refused_and_not_cut_to_the_first(mgus):
    with pytest.raises(sq.InputError, match="power must be one finite number"):
        sq.cumulative_incidence(SEX, mgus).gray_test(power=[0, 1])
