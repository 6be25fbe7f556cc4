"""Tables that would give a wrong number in silence. Each is refused, and each remedy is tried."""

import ast
import re
import shlex
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from typer.testing import CliRunner

import survquant as sq
from survquant.cli.main import app
from survquant.data.labels import with_file_labels

LUNG = sq.datasets.load("lung")[["time", "event", "age", "sex", "ecog", "weight_loss"]]
LUNG = LUNG.assign(USUBJID=[f"S{at}" for at in range(len(LUNG))])
FORMULA = "Surv(time, event) ~ sex + age"
MARKERS = sq.simulate.features(len(LUNG), 12).set_axis(LUNG["USUBJID"], axis=1)
REGRESSIONS = {
    "cox": sq.cox,
    "weighted_cox": sq.weighted_cox,
    "aft": sq.aft,
    "quantile": partial(sq.quantile_regression, taus=0.4, replicates=0),
    "unconditional": partial(sq.unconditional_quantile_regression, taus=0.4, replicates=0),
    "forest": partial(sq.quantile_forest, trees=5, seed=1),
    "participants": sq.participants,
    "subgroups": lambda formula, data, **more: sq.subgroups(formula, data, "I(ecog > 0)", **more),
    "screen": partial(sq.screen, features=MARKERS, id="USUBJID"),
    "imputed": lambda formula, data, **more: sq.cox(formula, sq.impute(formula, data, 2, **more)),
}


def refusal(call, *arguments, **options):
    with pytest.raises(sq.InputError) as caught:
        call(*arguments, **options)
    return str(caught.value)


def outcomes_in(message):
    return re.findall(r"write (Surv\(.*?\))\.(?: |$)", message)


def where_in(message):
    return ast.literal_eval(re.search(r"""where=('(?:\\.|[^'])*')""", message)[1])


def assert_same_fit(formula, data, expected=FORMULA, clean=LUNG, **options):
    found = sq.cox(formula, data, **options).coefficients
    assert_allclose(found.to_numpy(), sq.cox(expected, clean).coefficients.to_numpy())


@pytest.mark.parametrize("name", ["CNSR", "OS_CNSR", "censored", "is Censored", "pfscens", "alive"])
@pytest.mark.parametrize("coded", [(0, 1), (False, True), ("N", "Y")])
def test_a_column_named_for_censoring_is_refused_with_both_spellings(name, coded):
    for place, marks in enumerate([1 - LUNG["event"], LUNG["event"]]):
        data = LUNG.assign(**{name: marks.map(dict(enumerate(coded)))})
        spellings = outcomes_in(refusal(sq.cox, f"Surv(time, `{name}`) ~ sex", data))
        assert_same_fit(f"{spellings[place]} ~ sex + age", data)


def test_names_and_labels_that_leave_no_doubt_are_accepted():
    words = LUNG["event"].map({0: "Censored", 1: "Event"})
    data = LUNG.assign(uncensored=LUNG["event"], licensed=LUNG["event"], CNSR=words)
    for name in ("uncensored", "licensed", "CNSR"):
        assert_same_fit(f"Surv(time, {name}) ~ sex + age", data)


@pytest.mark.parametrize("test", ["CNSR != 1", "CNSR not in [1, 3]", "CNSR < 3"])
def test_further_reasons_for_censoring_are_events_only_if_named(test):
    data = LUNG.assign(CNSR=(1 - LUNG["event"]) * (1 + LUNG.index % 3))
    adam, named = outcomes_in(refusal(sq.cox, f"Surv(time, {test}) ~ sex", data))
    assert_same_fit(f"{adam} ~ sex + age", data)
    assert sq.cox(f"{named} ~ sex", data).sample.events == data.eval(test).sum()
    assert_same_fit("Surv(time, CNSR != 1) ~ sex + age", LUNG.assign(CNSR=1 - LUNG["event"]))
    assert_same_fit(
        "Surv(time, cens != 0) ~ sex + age", LUNG.assign(cens=LUNG["event"] * (1 + LUNG.index % 2))
    )


def test_reasons_for_censoring_are_not_taken_for_causes():
    data = LUNG.assign(CNSR=(1 - LUNG["event"]) * (1 + LUNG.index % 2))
    adam, causes = outcomes_in(refusal(sq.cumulative_incidence, "Surv(time, CNSR) ~ 1", data))
    assert_same_fit(f"{adam} ~ sex + age", data)
    assert sq.cumulative_incidence(f"{causes} ~ 1", data).causes == (1, 2)


@pytest.mark.parametrize("name", ["PARAMCD", "PARQUAL", "End point", "etype"])
@pytest.mark.parametrize("options", [{}, {"id": "USUBJID"}, {"cluster": "age"}])
def test_several_endpoints_for_each_subject_are_refused(name, options):
    data = pd.concat([LUNG.assign(**{name: "OS"}), LUNG.assign(**{name: "PFS"}, time=9)])
    assert_same_fit(
        FORMULA, data, where=where_in(refusal(sq.cox, FORMULA, data, **options)), **options
    )


def test_endpoints_may_be_modelled_together_on_purpose():
    data = pd.concat([LUNG.assign(PARAMCD=code, PARAM=code.lower()) for code in ("OS", "PFS")])
    assert "where=" in refusal(sq.kaplan_meier, "Surv(time, event)", data.drop(columns="USUBJID"))
    assert sq.kaplan_meier("Surv(time, event) ~ PARAM", data).sample.rows_used == 456
    assert sq.cox(FORMULA, data, cluster="USUBJID").variance == "robust"
    assert_same_fit(FORMULA, LUNG.assign(endpoint=LUNG["event"], PARAMCD=LUNG.index % 2))


@pytest.mark.parametrize("followed", [0, 1, 9])
@pytest.mark.parametrize("status", ["event", "vital", "vital == 'Dead'"])
def test_days_to_death_alone_is_refused(followed, status):
    died = LUNG["event"] == 1
    known = died | ((~died).cumsum() <= followed)
    times = {"days to death": LUNG["time"].where(known), "last_contact": LUNG["time"].mask(died)}
    data = LUNG.assign(**times, vital=np.where(died, "Dead", "Alive"))
    for name in times:
        formula = f"Surv(`{name}`, {status}) ~ sex + age"
        message = refusal(sq.cox, formula, data)
        both = re.search(r"write (coalesce\(.*?\))", message)[1]
        assert_same_fit(f"Surv({both}, {status}) ~ sex + age", data)
        kept = sq.participants(f"Surv(`{name}`, event)", data, where=where_in(message))
        assert kept.sample.rows_used == data[name].count()


@pytest.mark.parametrize("mark", [1, "Dead", True])
def test_a_status_that_is_empty_for_the_living_is_refused(mark):
    data = LUNG.assign(event=LUNG["event"].map({1: mark}))
    message = refusal(sq.cox, FORMULA, data)
    assert_same_fit(f"{outcomes_in(message)[0]} ~ sex + age", data)
    assert sq.cox(FORMULA, data, where=where_in(message)).sample.rows_used == 165


def test_times_that_are_missing_in_both_states_are_dropped():
    data = LUNG.assign(time=LUNG["time"].where(LUNG.index % 3 == 0))
    assert sq.cox(FORMULA, data).sample.rows_used == 76


@pytest.mark.parametrize("term", ["age", "rcs(age)", "I(age > 60)", "cut(age, [60])", "sex:age"])
@pytest.mark.parametrize("codes", [[999], [-9], [-1], [997], [888], [999.9], [-99, 998, 999]])
def test_codes_for_unknown_are_refused(term, codes):
    data = LUNG[:120].astype({"age": float})
    data.loc[10:16, "age"] = np.resize(codes, 7)
    message = refusal(sq.cox, formula := f"Surv(time, event) ~ {term}", data)
    assert "rows 10, 11, 12, 13, 14, 15, 16," in message
    assert f"missing={{'age': {codes}}}" in message
    assert "write I(age) in place of age" in message
    assert sq.participants(formula.replace("age", "I(age)"), data).sample.rows_used == 120


@pytest.mark.parametrize(
    ("column", "code", "rows"),
    [
        ("age", 999, 1),
        ("age", -9, 1),
        ("age", 999, 90),
        ("ecog", 99, 1),
        ("ecog", -9, 4),
        ("time", 9999, 5),
    ],
)
def test_codes_are_found_in_any_number_and_column(column, code, rows):
    data = LUNG.assign(**{column: LUNG[column].mask(LUNG.index < rows, code)})
    assert "missing=" in refusal(sq.cox, "Surv(time, event) ~ age + ecog", data)


def test_codes_do_no_harm_as_groups_but_do_in_conditions_and_descriptions():
    data = LUNG.assign(ecog=LUNG["ecog"].mask(LUNG.index < 9, 99))
    sq.cox("Surv(time, event) ~ factor(ecog)", data)
    sq.logrank("Surv(time, event) ~ ecog", data)
    sq.cox("Surv(time, event) ~ ecog", data, where="ecog < 99")
    assert "missing=" in refusal(sq.cox, FORMULA, data, where="ecog >= 2")
    assert "missing=" in refusal(sq.logrank, "Surv(time, event) ~ ecog", data, trend=True)
    assert "missing=" in refusal(sq.baseline_table, "Surv(time, event) ~ sex", data, ["ecog"])
    assert "missing=" in refusal(sq.propensity_weights, "sex ~ ecog", data)


@pytest.mark.parametrize(
    "values",
    [
        [*range(40, 86), 99, 99],
        [*range(-9, 30)],
        [0, 33, 99] * 20,
        [0, 1, 3, 9] * 20,
        [-1, 1] * 20,
        [-1, 0, 1] * 20,
        [0, 999] * 20,
        [*range(1, 40), 2500, 88000],
        np.minimum(np.exp(np.linspace(0, 9, 80)).round(), 999),
    ],
)
def test_honest_values_are_not_taken_for_codes(values):
    data = LUNG[: len(values)].assign(x=values)
    assert sq.participants("Surv(time, event) ~ x", data).sample.rows_used == len(values)


def test_a_real_value_is_not_refused_in_a_resample_or_subgroup_of_a_cohort_that_passed():
    data = LUNG.assign(x=[99, 99, 70, *(LUNG.index[3:] % 20)])
    fit = sq.cox("Surv(time, event) ~ x", data)
    assert fit.refit(fit.cohort.frame().drop(2)).sample.rows_used == 227


@pytest.mark.parametrize("cell", ["{}%", "{} y", "{} years", "${}", "{},5 kg/m2", "{}mg"])
def test_numbers_with_a_unit_are_refused(cell):
    data = LUNG.assign(age=LUNG["age"].map(cell.format))
    for formula in (FORMULA, "Surv(time, event) ~ log(age)", "Surv(age, event) ~ sex"):
        assert "numbers with a unit" in refusal(sq.cox, formula, data)


@pytest.mark.parametrize("cell", ["site {}", "{0}0-{0}9 years", "S{}"])
def test_labels_with_numbers_in_them_are_groups(cell):
    data = LUNG.assign(
        group=(LUNG.index % 9).map(cell.format), dose=(LUNG.index % 4).map("{} mg".format)
    )
    assert len(sq.cox("Surv(time, event) ~ group + dose", data).coefficients) == 11


@pytest.mark.parametrize(
    "other", ["Not dead", "Lost to follow-up", "Alive with disease", "Unknown"]
)
def test_the_remedy_for_an_unclear_status_names_the_deaths(other):
    status = LUNG["event"].map({0: "Alive", 1: "Dead"}).mask(LUNG.index == 2, other)
    data = LUNG.rename(columns={"time": "OS days"}).assign(**{"vital status": status})
    (outcome,) = outcomes_in(refusal(sq.cox, "Surv(`OS days`, `vital status`) ~ sex", data))
    assert_same_fit(f"{outcome} ~ sex + age", data)


def test_the_remedy_for_two_kinds_of_death_offers_both():
    status = LUNG["event"].map({0: "Alive", 1: "Dead"}).mask(LUNG.index == 0, "Died of Paget's")
    data = LUNG.assign(status=status)
    _, both = outcomes_in(refusal(sq.cox, "Surv(time, status) ~ sex", data))
    assert_same_fit(f"{both} ~ sex + age", data)


@pytest.mark.parametrize("levels", [["a", "A"], ["1", "2", "3", "x"], [f"{n}%" for n in range(6)]])
def test_the_remedy_for_groups_has_its_backticks(levels):
    data = LUNG.assign(**{"my group": np.resize(levels, len(LUNG))})
    term = re.search(
        r"write (factor.*)\.$", refusal(sq.cox, "Surv(time, event) ~ `my group`", data)
    )
    assert len(sq.cox(f"Surv(time, event) ~ {term[1]}", data).coefficients) == len(levels) - 1


@pytest.mark.parametrize("model", REGRESSIONS)
def test_every_model_refuses_them(model):
    call, living = REGRESSIONS[model], LUNG["event"] == 0
    assert "ADaM" in refusal(call, "Surv(time, CNSR) ~ sex", LUNG.assign(CNSR=living))
    assert "coalesce" in refusal(call, FORMULA, LUNG.assign(time=LUNG["time"].mask(living)))
    assert "missing=" in refusal(call, FORMULA, LUNG.replace({"age": {74: 999}}))
    both = pd.concat([LUNG.assign(PARAMCD="OS"), LUNG.assign(PARAMCD="PFS")])
    assert call(FORMULA, both, where=where_in(refusal(call, FORMULA, both))).sample.subjects == 228


@pytest.mark.parametrize("model", REGRESSIONS)
def test_every_model_finds_names_in_another_case(model):
    formula = "Surv(time, event) ~ sex + weight_loss"
    found, expected = (
        REGRESSIONS[model](formula, d) for d in (LUNG.rename(columns=str.upper), LUNG)
    )
    pd.testing.assert_frame_equal(found.table(), expected.table())


def test_the_commands_give_remedies_that_they_take(tmp_path):
    coded = LUNG.assign(
        age=LUNG["age"].astype(object).mask(LUNG.index < 7, 999).mask(LUNG.index == 9, "NA")
    )
    data = pd.concat([coded.assign(PARAMCD="OS"), coded.assign(PARAMCD="PFS")])
    data.to_csv(file := tmp_path / "adtte.csv", index=False)
    command = ["fit", "cox", str(file), FORMULA]
    for pattern in (r"--where '.*?'", r"--missing age=\d+"):
        command += shlex.split(re.search(pattern, CliRunner().invoke(app, command).output)[0])
    assert "220 subjects" in CliRunner().invoke(app, command).output


@pytest.mark.parametrize("subject", ["ptid", "Patient No", "participant_id", "record_id"])
@pytest.mark.parametrize("name", ["endpoint", "outcome"])
def test_endpoints_are_found_under_the_usual_names_for_subjects(subject, name):
    data = pd.concat([LUNG.assign(**{name: "OS"}), LUNG[:200].assign(**{name: "PFS"}, time=9)])
    data = data.rename(columns={"USUBJID": subject})
    assert_same_fit(FORMULA, data, where=where_in(refusal(sq.cox, FORMULA, data)))


@pytest.mark.parametrize("ids", [LUNG.index % 57, LUNG.index // 2, np.maximum(LUNG.index, 2) - 2])
def test_how_each_row_ended_is_no_endpoint_though_ids_repeat(ids):
    ended = LUNG["event"].map({0: "alive", 1: "dead"})
    assert_same_fit(FORMULA, LUNG.drop(columns="USUBJID").assign(id=ids, outcome=ended))


@pytest.mark.parametrize("name", ["Status (0=alive, 1=dead)", "event (0: censored)"])
def test_a_name_that_explains_its_codes_is_accepted(name):
    assert_same_fit(f"Surv(time, `{name}`) ~ sex + age", LUNG.rename(columns={"event": name}))


@pytest.mark.parametrize("codes", [[-3, -1], [-2], [988, 990, 991, 999]])
def test_the_codes_of_surveys_and_registries_are_refused(codes):
    data = LUNG.copy()
    data.loc[10:17, "age"] = np.resize(codes, 8)
    assert f"missing={{'age': {codes}}}" in refusal(sq.cox, FORMULA, data)


@pytest.mark.parametrize("units", [["y", "yr", "years"], ["mL/min/1.73m2"], ["x10^9/L"]])
def test_units_are_refused_however_they_are_spelled(units):
    cells = LUNG["age"].astype(str) + " " + np.resize(units, len(LUNG))
    assert repr(units[0]) in refusal(sq.cox, FORMULA, LUNG.assign(age=cells))


def test_a_code_labelled_unknown_has_no_place_in_an_order():
    codes = {"I": 1, "II": 2, "Died, stage unknown": 3, "9. Not stated": 9}
    stage = pd.Categorical(np.resize(list(codes), len(LUNG)), list(codes))
    data = with_file_labels(LUNG.assign(stage=stage), values={"stage": codes})
    clean = LUNG.assign(stage=np.resize([1, 2, 3, np.nan], len(LUNG)))
    formula = "Surv(time, event) ~ I(stage >= 2)"
    assert_same_fit(formula, data, formula, clean)
    assert sq.cox(FORMULA, data, where="stage > 1").sample.rows_used == 114
    assert len(sq.cox("Surv(time, event) ~ stage", data).coefficients) == 3


def test_a_range_is_both_of_its_comparisons():
    assert_same_fit(FORMULA, LUNG, clean=LUNG.query("50 <= age < 70"), where="50 <= age < 70")


@pytest.mark.parametrize("name", ["event_free", "RelapseFree", "disease free flag"])
def test_a_column_that_marks_the_event_free_is_not_read_as_the_event(name):
    data = LUNG.assign(**{name: 1 - LUNG["event"]})
    with pytest.raises(sq.InputError, match="named for those who had no event"):
        sq.kaplan_meier(f"Surv(time, `{name}`) ~ 1", data)
    assert sq.kaplan_meier(f"Surv(time, `{name}` == 0) ~ 1", data).sample.events == 165


def test_the_status_of_event_free_survival_is_the_event():
    data = LUNG.assign(event_free_survival=LUNG["event"])
    assert sq.kaplan_meier("Surv(time, event_free_survival) ~ 1", data).sample.events == 165


@pytest.mark.parametrize("name", ["type", "Survival type"])
def test_a_type_of_which_each_subject_has_one_row_is_an_endpoint(name):
    stacked = pd.concat([LUNG.assign(**{name: kind}) for kind in ("OS", "PFS")])
    with pytest.raises(sq.InputError, match="several endpoints"):
        sq.cox(FORMULA, stacked)
    assert sq.cox(FORMULA, stacked, where=f"`{name}` == 'OS'").sample.subjects == len(LUNG)
    # Both eyes of a patient have the same type of diabetes.
    eyes = pd.concat([LUNG.assign(**{name: LUNG["sex"]})] * 2)
    assert sq.cox(FORMULA, eyes).sample.rows_used == 2 * len(LUNG)


def test_a_subgroup_is_not_cut_from_codes_for_unknown():
    data = LUNG.assign(age=LUNG["age"].mask(LUNG.index % 20 == 0, 999))
    with pytest.raises(sq.InputError, match="'age' has 999"):
        sq.subgroups("Surv(time, event) ~ sex", data, "cut(age, [65])")


def test_a_layout_does_not_take_censoring_for_the_event():
    data = LUNG.assign(CNSR=1 - LUNG["event"]).drop(columns="event")
    visits = pd.DataFrame({"USUBJID": LUNG["USUBJID"], "day": 3, "dose": 1})
    cut = partial(sq.layout.from_long, data, visits, id="USUBJID", at="day", event="CNSR")
    with pytest.raises(sq.InputError, match="censored=1"):
        cut()
    curve = sq.kaplan_meier("Surv(start, stop, CNSR == 0) ~ 1", cut(censored=1))
    assert curve.sample.events == 165
