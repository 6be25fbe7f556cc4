"""What a fit predicts, and the scale and the rows that it predicts for."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import survquant as sq

DATA = sq.simulate.cohort(90, 2, seed=4).data
DATA = DATA.assign(id=DATA.index, entry=DATA["time"] * (DATA.index % 3 == 0) / 2)
F = "Surv(time, event) ~ x1 + x2"


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        (F, {}),
        (F, {"time_effects": {"x2": "log", "x1": [DATA["time"].median()]}}),
        ("Surv(entry, time, event) ~ x2 + strata(x1)", {"sampling_weights": "time"}),
        ("Surv(time, event) ~ 1", {}),
    ],
)
def test_percentiles_are_where_the_curve_and_its_band_first_cross(formula, options):
    fit, taus = sq.cox(formula, DATA, **options), np.array([0.01, 0.1, 0.5, 0.8, 0.99])
    new, times = DATA[:8].assign(x2=[-9, -2, -1, 0, 0, 1, 2, 9]), np.unique(DATA["time"])
    curves, found = fit.predict_survival(new, times), fit.predict(new, taus)
    for column in ("estimate", "lower", "upper"):
        crossed = curves[column].to_numpy().reshape(len(new), 1, -1) <= 1 - taus[:, None]
        first = np.where(crossed.any(axis=2), times[crossed.argmax(axis=2)], np.nan)
        assert_array_equal(found[column], first.ravel())
    assert ((found["note"] != "") == found.isna().any(axis=1)).all()


@pytest.mark.parametrize("model", [sq.cox, sq.weighted_cox])
def test_a_logarithm_of_the_time_changes_nothing(model):
    plain, logged = (
        model(f"Surv({times}, event) ~ x1 + x2", DATA, id="id", time_effects={"x1": "log"})
        for times in ("entry, time", "log(entry), log(time)")
    )
    pd.testing.assert_frame_equal(logged.table(), plain.table())
    pd.testing.assert_frame_equal(logged.predict(DATA[:3]), plain.predict(DATA[:3]))
    assert logged.predict_survival(None, 300).equals(plain.predict_survival(None, 300))
    assert logged.plot_survival().axes[0].get_xlim() == plain.plot_survival().axes[0].get_xlim()
    with pytest.raises(sq.InputError, match="log of zero"):
        model("Surv(log(entry), event) ~ x1", DATA)


def test_the_means_are_a_row():
    fit = sq.cox(F, DATA)
    table = fit.predict_survival(None, 300)
    assert table["row"].tolist() == fit.predict()["row"].tolist() == ["mean"]
    means = fit.predict_survival(DATA[list(fit.design.names)].mean().to_dict(), 300)
    assert_allclose(table["estimate"], means["estimate"])


def test_an_infinite_effect_has_no_mean():
    data = DATA.assign(safe=(DATA["event"] == 0) & (DATA["x2"] > 0))
    fit = sq.cox("Surv(time, event) ~ x1 + safe", data)
    for table in (fit.predict(), fit.predict_survival(None, 300)):
        assert table["estimate"].isna().all()
        assert table["note"].tolist() == ["a coefficient is infinite"]
    assert fit.baseline_hazard()["survival"].isna().all()
    rest = sq.cox("Surv(time, event) ~ x1", data[~data["safe"]])
    assert_allclose(fit.baseline_hazard(centred=False), rest.baseline_hazard(centred=False), 1e-6)


def test_averages_refuse_what_would_mislead():
    fit = sq.cox(F, DATA, id="id")
    with pytest.raises(sq.InputError, match="has no covariate 'entry'"):
        fit.average_survival(DATA, 300, by="entry")
    with pytest.raises(sq.InputError, match="one row for each subject"):
        fit.average_survival(pd.concat([DATA, DATA[:1]]), 300)


def test_a_polars_column_lines_up_with_the_rows_used():
    data = DATA.assign(x1=DATA["x1"].mask(DATA.index % 7 == 0))
    table = pl.from_pandas(data)
    one, other = (sq.cox(F, d).plot_deviance(d["entry"]).axes[0].lines[1] for d in (data, table))
    assert_array_equal(one.get_xydata(), other.get_xydata())


def test_an_adjusted_curve_ends_with_its_shortest_stratum():
    curves = sq.cox("Surv(time, event) ~ x1 + strata(x2 > 0)", DATA).adjusted_curves("x1")
    end = DATA.groupby(DATA["x2"] > 0)["time"].max().min()
    found = curves.restricted_mean_differences().iloc[0]
    assert found["time"] == end
    assert found["lower"] < found["estimate"] < found["upper"]
    late = curves.restricted_mean_differences(1.01 * end)
    assert late[["estimate", "std_error"]].isna().all(axis=None)


@pytest.mark.parametrize("late", ["a", "c"])
def test_a_stratum_that_enters_after_the_horizon_is_not_in_the_model(late):
    data = DATA.assign(s=np.resize(list("abc"), len(DATA)))
    end = data["time"].max()
    data["entry"] = (data["s"] == late) * end
    data["time"] += data["entry"]
    formula, options = "Surv(entry, time, event) ~ x2 + strata(s)", {"horizon": end / 2, "id": "id"}
    fits = (sq.weighted_cox(formula, rows, **options) for rows in (data, data[data["s"] != late]))
    pd.testing.assert_frame_equal(*(fit.predict_survival(None, end / 4) for fit in fits))


@pytest.mark.parametrize("weight", [-1, np.inf])
def test_a_standard_population_refuses_an_impossible_weight(weight):
    fit = sq.cox(F, DATA.assign(w=1.0), sampling_weights="w")
    with pytest.raises(sq.InputError, match="'w' is negative or infinite in row 3"):
        fit.adjusted_curves("x1", data=DATA.assign(w=np.where(DATA.index == 3, weight, 1)))


def test_the_ordinary_model_beside_a_weighted_one_can_be_fitted_again():
    ordinary = sq.weighted_cox(F, DATA, weighting="are", cluster="id").ordinary_cox()
    pd.testing.assert_frame_equal(ordinary.refit().table(), ordinary.table())


def test_frequency_weights_choose_the_times_that_repeated_rows_would():
    data, options = DATA.assign(w=1 + 4 * (DATA["time"] < DATA["time"].median())), {"x2": "log"}
    weighted = sq.cox(F, data, time_effects=options, frequency_weights="w")
    repeated = sq.cox(F, data.loc[data.index.repeat(data["w"])], time_effects=options)
    pd.testing.assert_frame_equal(weighted._ratio_table(0.95), repeated._ratio_table(0.95))
