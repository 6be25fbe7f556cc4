import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import survquant as sq
from studies.questions import cohort

# Five deaths in each cell, whose medians are 10, 8, 7 and 2.
CELLS = pd.DataFrame(
    [
        {"time": median * stretch, "event": 1, "a": a, "b": b}
        for median, a, b in ((10, "no", 0), (8, "yes", 0), (7, "no", 1), (2, "yes", 1))
        for stretch in (0.5, 0.8, 1, 1.5, 2)
    ]
)
DATA = cohort(400, 1)


def fit(formula, data=DATA, taus=0.25, replicates=40):
    return sq.quantile_regression(formula, data, taus=taus, replicates=replicates)


@pytest.mark.parametrize(
    "outcome", ["time, event", "log2(time), event", 'time, event, side="left"']
)
def test_cells_and_measures_by_hand(outcome):
    result = fit(f"Surv({outcome}) ~ a * b", CELLS, 0.5).interaction("a", "b")
    assert_allclose(result.cells()["estimate"], [10, 8, 7, 2])
    assert result.cells()["group"].tolist()[:2] == ["a=no, b=0", "a=yes, b=0"]
    assert_allclose(result.table()["estimate"], [-2, -3, -8, -3, 0.8, 0.7, 0.2, 0.2 / 0.56])


def test_the_product_term_is_the_interaction_on_the_formulas_scale():
    columns = ["estimate", "lower", "upper"]
    for time, row, undo in (("years", 3, np.positive), ("log(years)", 7, np.exp)):
        model = fit(f"Surv({time}, event) ~ smoker * inactive + age")
        product, found = model.table().iloc[3], model.interaction("smoker", "inactive").table()
        assert_allclose(found[columns].iloc[row], undo(product[columns].astype(float)))
        assert found["p_value"][row] == pytest.approx(product["p_value"])


def test_chosen_levels_and_covariates():
    model = fit("Surv(years, event) ~ smoker * age + dose")
    result = model.interaction("smoker", "age", levels={"age": (50, 70)}, at={"dose": 2})
    people = {"smoker": [0, 1, 0, 1], "age": [50, 50, 70, 70], "dose": [2] * 4}
    assert_allclose(result.cells()["upper"], model.predict(people)["upper"])
    assert len(result.plot().axes) == 2
    assert "dose=2" in repr(result)


def test_the_formulas_reference_is_the_unexposed():
    model = fit('Surv(time, event) ~ factor(a, ref="yes") * b', CELLS, 0.5)
    assert_allclose(model.interaction("a", "b").cells()["estimate"], [8, 10, 2, 7])


@pytest.mark.parametrize("time", ["time", "log(time)"])
def test_a_cell_that_is_not_reached_spares_the_others(time):
    data = CELLS.assign(event=(CELLS.index < 16) * 1)
    table = fit(f"Surv({time}, event) ~ a * b", data, 0.5).interaction("a", "b").table()
    assert table["estimate"].isna().tolist() == [False, False, True, True] * 2
    assert table["note"][[3, 7]].str.contains("not reached").all()


@pytest.mark.parametrize(
    ("names", "levels", "message"),
    [
        (("smoker", "inactive"), None, "assumes the answer"),
        (("smoker", "smoker"), None, "two different"),
        (("smoker", "age"), None, "Choose the two values of 'age'"),
        (("smoker", "age"), {"age": 50}, "Choose the two values"),
        (("smoker", "age"), {"dose": (1, 2)}, "keys"),
    ],
)
def test_bad_questions_are_refused(names, levels, message):
    with pytest.raises(sq.InputError, match=message):
        fit("Surv(years, event) ~ smoker * age + inactive").interaction(*names, levels=levels)


def test_a_term_as_written_is_traced_to_its_column():
    lung = sq.datasets.load("lung")
    fit = sq.quantile_regression("Surv(time, event) ~ sex * I(age>60)", lung, replicates=0)
    with pytest.raises(sq.InputError, match="Name its column, 'age'"):
        fit.interaction("sex", "I(age>60)")


@pytest.mark.parametrize("special", ["strata(age > 65)", "offset(age / 10)"])
def test_an_exposure_whose_effect_is_partly_outside_the_coefficients_is_refused(lung, special):
    model = sq.cox(f"Surv(time, event) ~ age * sex + {special}", lung)
    with pytest.raises(sq.InputError, match=f"'age' is in {special[:6]}"):
        model.interaction("age", "sex", levels={"age": (60, 70)})
    with pytest.raises(sq.InputError, match=f"'age' is in {special[:6]}"):
        model.dose_response("age")
    assert model.adjusted_curves({"age": [60, 70]}).differences(200)["estimate"].notna().all()
