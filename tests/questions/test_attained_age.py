import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import survquant as sq
from studies.questions import cohort

DATA = cohort(400, 2).assign(days=lambda data: data["years"] * 365.25)
OPTIONS = {"taus": [0.1, 0.25], "replicates": 30}


def fit(formula, data=DATA, unit="years", **options):
    return sq.attained_age(formula, data, age="age", unit=unit, **OPTIONS | options)


@pytest.mark.parametrize(
    ("terms", "full"),
    [
        ("smoker", "smoker + rcs(age, knots=3)"),
        ("smoker + scale(age)", "smoker + scale(age)"),
        ("smoker * age", "smoker * age"),
        ("smoker + cut(age, [60])", "smoker + cut(age, [60]) + age"),
    ],
)
def test_it_is_the_regression_of_age_at_the_event(terms, full):
    found = fit(f"Surv(days, event) ~ {terms}", unit="days").table()
    expected = sq.quantile_regression(f"Surv(age + years, event) ~ {full}", DATA, **OPTIONS).table()
    assert found["term"].tolist() == expected["term"].tolist()
    assert_allclose(found["estimate"], expected["estimate"], atol=1e-6)


@pytest.mark.parametrize("time", ["years", "log(years)"])
def test_nobody_is_predicted_to_die_before_entry(time):
    ages = np.linspace(0, 130, 27)
    result = pickle.loads(pickle.dumps(fit(f"Surv({time}, event) ~ smoker + age")))
    table = result.predict({"age": ages, "smoker": 1})
    reached = ~table["note"].str.contains("beyond the follow-up")
    bounds = table[["estimate", "lower", "upper"]].sub(ages.repeat(2), axis=0)
    assert (bounds[reached] >= 0).all(axis=None)
    assert bounds[~reached].isna().all(axis=None)
    assert bounds["estimate"].max() <= DATA["years"].max()
    assert (table["note"] == "raised to the age at entry").any() == (time == "years")
    remaining = result.remaining.predict({"age": 60, "smoker": 1}, original_scale=True)
    assert_allclose(result.predict({"age": 60, "smoker": 1})["lower"], 60 + remaining["lower"])
    person = {"age": 60, "smoker": 1}
    assert result.predict(person, result.taus[1])["lower"][0] == result.predict(person)["lower"][1]
    line = result.plot("smoker").axes[0].lines[1]
    expected = result.predict({"age": line.get_xdata(), "smoker": 1})["estimate"][::2]
    assert_allclose(line.get_ydata(), expected)
    assert result.plot().axes[0].lines[0].get_label() == "Estimate"


def test_a_missing_age_drops_the_row():
    data = DATA.assign(age=DATA["age"].mask(DATA.index < 5))
    result = fit("Surv(years, event) ~ smoker + log(age)", data, replicates=0)
    assert result.sample.rows_dropped == 5
    assert result.predict(data.head(1))["note"][0] == "a covariate is missing"


@pytest.mark.parametrize(
    ("formula", "data", "unit", "message"),
    [
        ("Surv(days, event) ~ smoker", DATA, "years", "Check unit="),
        ("Surv(days, event) ~ smoker", DATA, "hours", "choices"),
        ("Surv(days / 365, event) ~ smoker", DATA, "years", "in a column"),
        ("Surv(age, days, event) ~ smoker", DATA, "years", "since entry"),
        ("Surv(years, event) ~ smoker", DATA.assign(age=20_000), "years", "in years"),
        ("Surv(years, event) ~ smoker", DATA.assign(age=50), "years", "does not vary"),
        ("Surv(years, event) ~ smoker", DATA.drop(columns="age"), "years", "no column"),
    ],
)
def test_bad_input_is_refused(formula, data, unit, message):
    with pytest.raises(sq.InputError, match=message):
        fit(formula, data, unit)


def test_a_code_for_unknown_is_seen_before_the_days_become_years():
    coded = DATA.assign(days=(DATA["days"] / 4).mask(DATA.index < 5, 9999))
    with pytest.raises(sq.InputError, match=r"'days' has 9999 in rows 0, 1.*write I\(days\)"):
        fit("Surv(days, event) ~ smoker", coded, "days")
    kept = fit("Surv(log(I(days)), event) ~ smoker", coded, "days").table()
    years = coded.assign(years=coded["days"] / 365.25)
    assert_allclose(
        kept["estimate"], fit("Surv(log(years), event) ~ smoker", years).table()["estimate"]
    )


def test_a_label_in_days_is_not_kept_for_the_years():
    labelled = sq.with_labels(DATA, {"days": "Days on study"})
    notes = fit("Surv(days, event) ~ smoker", labelled, "days").remaining.notes()
    assert "percentiles of Years since entry;" in " ".join(notes)
