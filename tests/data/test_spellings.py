"""Other ways to write one model: codes for labels, R's keywords, and names in another case."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import survquant as sq
from survquant.cli.main import app
from survquant.data.labels import with_file_labels

LUNG, MGUS = sq.datasets.load("lung"), sq.datasets.load("mgus")
STATES = {"In follow-up": 0, "Progressed": 1, "Died": 2, "Emigrated": 3}


def labelled(frame, column, codes):
    """As `read_table` gives a Stata column whose values all have labels."""
    labels = frame[column].map({code: label for label, code in codes.items()})
    present = [label for label in codes if label in set(labels)]
    return with_file_labels(
        frame.assign(**{column: pd.Categorical(labels, present)}), {}, {column: codes}
    )


def estimates(fit):
    return fit.coefficients.to_numpy()


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        *((same, same) for same in ("cause == 1", "cause in [1, 2]", "cause != 0", "cause > 1")),
        ("2 == CAUSE", "cause == 2"),
        ("cause == 'Died'", "cause == 2"),
        ("cause in ['Progressed', 2, 3, 'Emigrated']", "cause > 0"),
    ],
)
def test_codes_and_labels_both_compare(written, meant):
    expected = estimates(sq.cox(f"Surv(time, {meant}) ~ sex", MGUS))
    for data in (labelled(MGUS, "cause", STATES), with_file_labels(MGUS, {}, {"cause": STATES})):
        assert_allclose(estimates(sq.cox(f"Surv(time, {written}) ~ sex", data)), expected)


@pytest.mark.parametrize(
    "event", ["cause == 4", "cause in [1, 7]", "cause == 'died'", "sex in [1]"]
)
def test_a_value_that_is_neither_a_code_nor_a_label_is_refused(event):
    with pytest.raises(sq.InputError, match="never has the value"):
        sq.cox(f"Surv(time, {event}) ~ age", labelled(MGUS, "cause", STATES))


def test_a_number_that_is_one_label_and_the_code_of_another_is_refused():
    data = labelled(LUNG, "ecog", {"1": 0, "2": 1, "3": 2, "4": 3})
    with pytest.raises(sq.InputError, match="between quotes"):
        sq.cox("Surv(time, event) ~ age", data, where="ecog == 1")
    assert sq.cox("Surv(time, event) ~ age", data, where="ecog == '1'").sample.subjects == 63


def test_causes_and_censoring_take_codes():
    data, formula = labelled(MGUS, "cause", STATES), "Surv(time, cause) ~ sex"
    for model in (sq.cox, sq.fine_gray):
        assert_allclose(
            estimates(model(formula, data, cause=1)), estimates(model(formula, MGUS, cause=1))
        )
    assert sq.cumulative_incidence(formula, data).causes == ("Progressed", "Died")
    turned = labelled(MGUS, "cause", {"Dead": 0, "Relapsed": 1, "Well": 2})
    with pytest.raises(sq.InputError, match="censored="):
        sq.cumulative_incidence(formula, turned)


def test_a_saved_model_keeps_the_codes(tmp_path):
    data = labelled(LUNG, "ecog", {"Active": 0, "Limited": 1, "Ambulatory": 2, "In bed": 3})
    sq.cox("Surv(time, event) ~ I(ecog == 1) + I(ecog > 1)", data).save(
        file := tmp_path / "m.survquant"
    )
    found = sq.load(file).predict({"ecog": ["Active", "Limited", "In bed"]})
    plain = sq.cox("Surv(time, event) ~ I(ecog == 1) + I(ecog > 1)", LUNG)
    pd.testing.assert_frame_equal(found, plain.predict({"ecog": [0, 1, 3]}))
    assert sq.cox("Surv(time, event) ~ factor(ecog, ref=1)", data).names[0] == "ecog[Active]"


def test_several_values_may_mark_censoring(tmp_path):
    data = MGUS.assign(cause=MGUS["cause"].mask((MGUS["cause"] == 0) & (MGUS.index % 2 == 0), 9))
    formula = "Surv(time, cause) ~ sex"
    for call, options in (
        (sq.cumulative_incidence, {}),
        (sq.fine_gray, {"cause": 1}),
        (sq.cox, {"cause": 1}),
    ):
        found = call(formula, data, censored=[0, 9], **options)
        pd.testing.assert_frame_equal(found.table(), call(formula, MGUS, **options).table())
    words = data.assign(cause=data["cause"].map({0: "Well", 9: "Lost", 1: "Ill", 2: "Dead"}))
    with pytest.raises(sq.InputError, match="Did you mean 'Lost'"):
        sq.cumulative_incidence(formula, words, censored=["Well", "lost"])
    data.to_csv(file := tmp_path / "mgus.csv", index=False)
    run = CliRunner().invoke(
        app, ["fit", "cumulative-incidence", str(file), formula, "--censored", "0,9"]
    )
    assert "cause other than 0, 9" in run.output


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("Surv(time = time, event = event)", "Surv(time, event)"),
        ("Surv(event = event == 1, time)", "Surv(time, event)"),
        ("Surv(time, time2 = event, type = 'right')", "Surv(time, event)"),
        ("Surv(event = event, time2 = time, time = time / 2)", "Surv(time / 2, time, event)"),
        ("Surv(start = time / 2, time, event, type = 'counting')", "Surv(time / 2, time, event)"),
    ],
)
def test_the_outcome_takes_keywords(written, meant):
    found, expected = (sq.cox(f"{outcome} ~ sex", LUNG) for outcome in (written, meant))
    assert_allclose(estimates(found), estimates(expected))


@pytest.mark.parametrize(
    "formula",
    [
        "Surv(event = event) ~ sex",
        "Surv(time = time, start = age, event) ~ sex",
        "Surv(time, status = event) ~ sex",
        "Surv(time, event) ~ age %in% sex",
        "Surv(time, event %in% c(1, 2)) ~ sex",
    ],
)
def test_what_could_be_misread_is_refused(formula):
    with pytest.raises(sq.InputError):
        sq.cox(formula, LUNG)


def test_names_match_in_another_case_if_only_one_column_fits():
    upper = sq.with_labels(LUNG.rename(columns=str.upper), {"SEX": "Sex", "SEX[male]": "Men"})
    formula, options = (
        "Surv(time, event) ~ age + sex",
        {"where": "Age > 50", "cluster": "institution"},
    )
    found, expected = sq.cox(formula, upper, **options), sq.cox(formula, LUNG, **options)
    for ask in (
        lambda fit, data: fit.predict(data.head()),
        lambda fit, data: fit.adjusted_curves("sex", data=data).at(300),
        lambda fit, _: fit.refit().table(),
    ):
        pd.testing.assert_frame_equal(ask(found, upper), ask(expected, LUNG))
    assert found.naming.coefficient("sex[male]") == "Sex: Men vs female"
    with pytest.raises(sq.InputError, match="no column 'age'"):
        sq.cox(formula, upper.assign(Age=1))
    both = sq.cox("Surv(time, event) ~ t + T", LUNG.assign(t=LUNG["age"], T=LUNG["ecog"]))
    with pytest.raises(sq.InputError, match="need the column 't'"):
        both.predict({"T": 1})


@pytest.mark.parametrize("term", ["sex", "age"])
@pytest.mark.parametrize("sites", [["a", "b", "c"], [1, 2, 7]])
def test_the_remedy_for_an_interaction_with_strata_gives_each_stratum_its_effect(term, sites):
    data = LUNG.assign(**{"the site": np.resize(sites, len(LUNG))})
    with pytest.raises(sq.InputError) as caught:
        sq.cox(f"Surv(time, event) ~ {term}:strata(`the site`)", data)
    terms = re.search(r"write (.*)\.$", str(caught.value))[1]
    apart = [sq.cox(f"Surv(time, event) ~ {term}", part) for _, part in data.groupby("the site")]
    found = sq.cox(f"Surv(time, event) ~ {terms}", data)
    assert_allclose(estimates(found), np.concatenate(list(map(estimates, apart))), rtol=1e-6)
