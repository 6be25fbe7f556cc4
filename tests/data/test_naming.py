import pickle

import pytest

import survquant as sq
from survquant.data import labels as file_labels
from survquant.data.naming import Naming, labels_of

LABELS = {
    "age": "Age",
    "nodes": "Positive nodes",
    "size": "Tumour size",
    "size[<=20]": "Small",
    "chemo": "Chemotherapy",
    "chemo[0]": "No",
    "chemo[1]": "Yes",
    "grade": {2: "Moderate", 3: "Poor"},
    "time": "Days to death",
}


@pytest.fixture(scope="module")
def data():
    frame = sq.datasets.load("rotterdam")[::4]
    return sq.with_labels(frame.assign(chemo=1 * (frame.chemotherapy == "yes")), LABELS)


@pytest.mark.parametrize(
    ("terms", "words"),
    [
        ("age", ["Age"]),
        ("year", ["year"]),
        ("I(age / 10)", ["Age, per 10"]),
        ("I(age - 60) + I(age^2)", ["Age − 60", "Age²"]),
        ("scale(age)", ["Age, per SD"]),
        ("log2(age)", ["Age, per doubling"]),
        ("log1p(nodes)", ["Positive nodes, per unit of log(1 + x)"]),
        ("I(age >= 60)", ["Age ≥ 60: Yes vs No"]),
        ("I(grade == 3)", ["grade = Poor: Yes vs No"]),
        ("cut(age, [50, 60])", ["Age: >50 to 60 vs ≤50", "Age: >60 vs ≤50"]),
        ("quantile_groups(age, 2)", ["Age: Q2 (>55) vs Q1 (≤55)"]),
        ("rcs(age, 3)", ["Age: spline term 1", "Age: spline term 2"]),
        ("size", ["Tumour size: 20-50 vs Small", "Tumour size: >50 vs Small"]),
        ("factor(grade, ref=3)", ["grade: Moderate vs Poor"]),
        ("chemo * age", ["Chemotherapy: Yes vs No", "Age", "Chemotherapy × Age: Yes"]),
    ],
)
def test_each_kind_of_coefficient_has_words(data, terms, words):
    fit = sq.cox(f"Surv(time, event) ~ {terms}", data)
    assert [fit.naming.coefficient(name) for name in fit.table()["term"]] == words


def test_tidy_tables_keep_the_names_that_programs_use(data):
    fit = sq.cox("Surv(time, event) ~ size + chemo", data)
    assert list(fit.table()["term"]) == ["size[20-50]", "size[>50]", "chemo"]


def test_a_summary_has_labels_beside_the_names(data):
    assert "size[>50] Tumour size: >50 vs Small" in " ".join(
        repr(sq.cox("Surv(time, event) ~ size", data)).split()
    )
    assert "label" not in repr(sq.cox("Surv(time, event) ~ size", sq.datasets.load("rotterdam")))


def test_the_groups_of_a_propensity_model_are_its_treatments(data):
    naming = sq.propensity_weights("chemo ~ grade", data).naming
    assert (naming.groups(), naming.group(1), naming.group(2)) == ("Chemotherapy", "Yes", "2")


def test_a_note_gets_each_label_once():
    naming = Naming({"BMI": "BMI, kg/m²", "time": "Days"})
    assert naming.sentence("BMI at one time; BMI, kg/m².") == "BMI, kg/m² at one time; BMI, kg/m²."


def test_groups_of_curves_have_words(data):
    one = sq.kaplan_meier("Surv(time, event) ~ chemo", data).naming
    assert (one.groups(), one.group(1), one.quantity("time")) == (
        "Chemotherapy",
        "Yes",
        "Days to death",
    )
    two = sq.kaplan_meier("Surv(time, event) ~ chemo + cut(age, [50])", data)
    assert two.naming.group(two.table()["group"][0]) == "Chemotherapy: No, Age: ≤50"


def test_labels_outlast_saving_pickling_and_refitting(data, tmp_path):
    fit = sq.cox("Surv(time, event) ~ chemo", data, where="age > 40")
    fit.save(tmp_path / "model")
    for copy in (sq.load(tmp_path / "model"), pickle.loads(pickle.dumps(fit)), fit.refit()):
        assert copy.naming.coefficient("chemo") == "Chemotherapy: Yes vs No"


def test_a_result_holds_no_labels_of_columns_outside_its_formula(data):
    named = sq.with_labels(data, {"id": {1: "A patient's name"}})
    fit = sq.cox("Surv(time, event) ~ age", named, id="id")
    assert fit.sample.labels == {"age": "Age", "time": "Days to death"}


def test_a_result_can_be_labelled_later_and_is_not_changed(data):
    fit = sq.cox("Surv(time, event) ~ age", data)
    assert fit.with_labels({"age": "Years"}).naming.term("age") == "Years"
    assert fit.naming.term("age") == "Age"


def test_the_users_labels_replace_the_files_by_code_or_by_label():
    frame = sq.datasets.load("rotterdam")[["size", "age"]]
    codes = {"size": {"<=20": 1, "20-50": 2, ">50": 3}, "age": {"90 or older": 90}}
    frame = file_labels.with_file_labels(frame, {"size": "SIZE", "age": "AGE"}, codes)
    words = labels_of(sq.with_labels(frame, {"size": {1: "T1", "20-50": "T2"}, "age": "Age"}))
    wanted = {"size": "SIZE", "size[<=20]": "T1", "size[20-50]": "T2", "age": "Age"}
    assert words.items() >= (wanted | {"age[90]": "90 or older"}).items()


def test_columns_with_the_same_label_stay_apart(data):
    fit = sq.cox("Surv(time, event) ~ age + year", sq.with_labels(data, {"year": "Age"}))
    assert [fit.naming.term(name) for name in fit.names] == ["Age (age)", "Age (year)"]


@pytest.mark.parametrize(
    ("labels", "message"),
    [({"agee": "Age"}, "Did you mean 'age'"), ({"age": 3}, "must be text"), (["a"], "maps names")],
)
def test_bad_labels_are_refused(data, labels, message):
    with pytest.raises(sq.InputError, match=message):
        sq.with_labels(data, labels)
