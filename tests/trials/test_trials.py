import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import survquant as sq
from survquant.data.formula import parse_formula, quote, spell_value
from survquant.trials.formulas import spell_term

FORMULA = "Surv(time, event) ~ arm + x2"


def trial(n=300, seed=0):
    data = sq.simulate.cohort(n, 4, seed=seed).data
    arm = np.where(data["x1"] == 1, "drug", "control")
    other = np.where(arm == "drug", "control", "drug")
    return data.assign(arm=arm, taken=np.where(np.arange(n) % 10 == 0, other, arm))


def first_effect(formula, data, **options):
    return sq.cox(formula, data, **options).table().loc[0, ["estimate", "std_error"]].tolist()


def test_each_analysis_set_is_the_model_on_its_own_rows():
    data = trial()
    data.loc[[1, 2], "taken"] = None, "nothing"
    fit = sq.trial_effects(FORMULA, data, received="taken")
    treated = data[data["taken"].isin(["control", "drug"])]
    expected = [
        first_effect(FORMULA, data),
        first_effect(FORMULA, data[data["arm"] == data["taken"]]),
        first_effect("Surv(time, event) ~ taken + x2", treated),
    ]
    table = fit.table()
    assert table["analysis"].tolist() == ["intention-to-treat", "per-protocol", "as-treated"]
    assert_allclose(table[["estimate", "std_error"]], expected)
    assert (table["subjects"] + table["reference_subjects"]).tolist() == [300, 268, 298]
    switches = fit.switches()
    assert switches["subjects"].sum() == 300
    assert switches.loc[switches["switched"], "subjects"].sum() == 31
    assert fit.notes()[0] == "31 of 300 subjects switched from their arm."
    assert_frame_equal(pickle.loads(pickle.dumps(fit)).table(), table)


def test_percentiles_are_those_of_quantile_regression():
    data = trial()
    table = sq.trial_effects(FORMULA, data, received="taken", tau=0.3).table()
    direct = sq.quantile_regression(FORMULA, data, taus=0.3).table()
    columns = ["estimate", "lower", "upper"]
    assert_allclose(table.loc[0, columns].tolist(), direct.loc[1, columns].tolist())


def test_per_protocol_follow_up_ends_at_the_first_switch():
    data = trial(120).assign(id=range(120))
    cuts = [0 * data["time"], data["time"] / 3, data["time"] / 2, data["time"]]
    pieces = [data.assign(start=cuts[at], stop=cuts[at + 1]) for at in range(3)]
    # The switch is in the middle piece, and everyone returns to their arm after it.
    early, middle = pieces[0].assign(event=0, taken=data["arm"]), pieces[1].assign(event=0)
    rows = pd.concat([early, middle, pieces[2].assign(taken=data["arm"])])
    fit = sq.trial_effects("Surv(start, stop, event) ~ arm", rows, received="taken", id="id")
    stays = data["arm"] == data["taken"]
    censored = data.assign(time=data["time"].where(stays, cuts[1]), event=data["event"] * stays)
    expected = first_effect("Surv(time, event) ~ arm", censored)
    assert_allclose(fit.table().loc[1, ["estimate", "std_error"]].tolist(), expected)
    assert fit.switches().groupby("switched")["subjects"].sum().tolist() == [108, 12]


def test_frequency_weights_equal_repeated_rows_in_any_order():
    data = trial(100).assign(count=np.arange(100) % 3 + 1)
    repeated = data.loc[data.index.repeat(data["count"])].sample(frac=1, random_state=0)
    for call, options in ((sq.trial_effects, {"received": "taken"}), (sq.subgroups, {"by": "x3"})):
        weighted = call(FORMULA, data, frequency_weights="count", **options)
        assert_frame_equal(
            weighted.table(), call(FORMULA, repeated, **options).table(), check_dtype=False
        )


def test_subgroups_agree_with_r():
    # survival 3.8-12: coxph with an indicator for each arm within each sex, age and strata(sex).
    fit = sq.subgroups("Surv(time, event) ~ treatment + age", sq.datasets.load("colon"), "sex")
    rows = fit.table().iloc[2:]
    assert_allclose(rows["estimate"], [-0.1330459, -0.1500230, 0.0343609, -0.6493149], atol=1e-6)
    assert_allclose(rows["std_error"], [0.1699754, 0.1625307, 0.1457333, 0.1786798], atol=1e-6)
    test = fit.interaction_tests().iloc[0]
    assert (test["statistic"], test["df"]) == (pytest.approx(7.740077, abs=1e-5), 2)


def test_a_covariate_that_is_the_subgroup_drops_out():
    data = trial()
    table = sq.subgroups("Surv(time, event) ~ arm + x3", data, "x3").table()
    for level in (0, 1):
        expected = first_effect("Surv(time, event) ~ arm", data[data["x3"] == level])
        assert_allclose(table.loc[level + 1, ["estimate", "std_error"]].tolist(), expected)


def test_subgroup_percentiles_are_differences_of_kaplan_meier_percentiles():
    data, formula = trial(), "Surv(time, event) ~ arm"
    table = sq.subgroups(formula, data, "x3", tau=0.3).table()
    for level in (0, 1):
        curves = sq.kaplan_meier(formula, data[data["x3"] == level])
        expected = curves.percentile_differences(0.3)["estimate"][0]
        assert table["estimate"][level + 1] == pytest.approx(expected)
    assert 0 < table["interaction_p_value"][1] < 1


def test_interaction_tests_hold_their_level_and_find_a_planted_interaction():
    noise = [f"z{at}" for at in range(20)]
    p_values = []
    for seed in range(10):
        data = trial(seed=seed)
        data[noise] = np.random.default_rng(seed + 100).integers(0, 2, (300, 20))
        p_values += list(sq.subgroups(FORMULA, data, noise).interaction_tests()["p_value"])
    assert 0.015 <= np.mean(np.array(p_values) < 0.05) <= 0.1
    data["time"] *= np.where((data["arm"] == "drug") & (data["z0"] == 1), 3, 1)
    assert sq.subgroups(FORMULA, data, "z0").interaction_tests()["p_value"][0] < 0.001


def test_an_arm_without_events_in_a_subgroup_is_evidence_of_interaction():
    data = trial().assign(site=np.arange(300) % 3)
    data.loc[(data["site"] == 2) & (data["arm"] == "drug"), "event"] = 0
    fit = sq.subgroups(FORMULA, data, "site")
    assert np.isinf(fit.table()["estimate"]).tolist() == [False, False, False, True]
    assert "no events in 'drug'" in fit.table()["note"][3]
    assert fit.interaction_tests()["df"][0] == 2
    assert fit.interaction_tests()["p_value"][0] < 0.001
    assert repr(fit).startswith("Hazard ratio, drug vs control, by subgroup")
    ratios = ["hazard_ratio", "hazard_ratio_lower", "hazard_ratio_upper"]
    assert fit.summary_table()[ratios].equals(fit.table()[ratios])
    assert "not estimable" in [text.get_text() for text in fit.plot().axes[0].texts]


def test_a_level_with_one_arm_is_left_out_and_the_others_go_on():
    data = trial().assign(site=np.arange(300) % 3).query("site < 2 or arm == 'control'")
    fit = sq.subgroups(FORMULA, data, "site")
    assert fit.table()["note"].tolist()[2:] == [
        "",
        "no subjects in 'drug', so left out of the test",
    ]
    assert fit.interaction_tests()["df"][0] == 1


def test_an_arm_at_one_level_leaves_the_test_of_the_others(lung):
    formula = "Surv(time, event) ~ factor(ecog)"
    rare, without = (sq.subgroups(formula, data, "sex") for data in (lung, lung.query("ecog < 3")))
    assert rare.interaction_tests()["df"][0] == 2
    assert_allclose(
        rare.interaction_tests()["p_value"], without.interaction_tests()["p_value"], 0.05
    )


def test_an_arm_that_nobody_took_spares_the_other_comparisons():
    data = trial()
    data.loc[data.index % 7 == 0, "arm"] = "other"
    table = sq.trial_effects(FORMULA, data, received="taken").table()
    assert table["estimate"].notna().tolist() == [True, True, True, False, True, False]


def test_intervals_are_the_models_own_with_few_clusters():
    data, columns = trial().assign(site=np.arange(300) % 5), ["lower", "upper", "p_value"]
    fit = sq.trial_effects(FORMULA, data, received="taken", cluster="site")
    direct = sq.cox(FORMULA, data, cluster="site")
    assert_allclose(fit.table(level=0.9)[columns][:1], direct.table(level=0.9)[columns][:1])


def test_an_interaction_test_is_the_models_own_with_few_clusters():
    data = trial().assign(site=np.arange(300) % 8)
    data["both"] = (data["arm"] == "drug") * data["x3"]
    direct = sq.cox(f"{FORMULA} + both + strata(x3)", data, cluster="site").table()
    tests = sq.subgroups(FORMULA, data, "x3", cluster="site").interaction_tests()
    assert tests["p_value"][0] == pytest.approx(direct["p_value"][2])


def test_no_events_give_reasons_and_no_numbers():
    fit = sq.trial_effects(FORMULA, trial().assign(event=0), received="taken")
    assert fit.table()["estimate"].isna().all()
    assert set(fit.table()["note"]) == {"no events in 'control'"}
    assert len(fit.plot().axes) == 1


@pytest.mark.parametrize(
    ("formula", "received", "message"),
    [
        (FORMULA, "x3", "same labels"),
        (FORMULA, "takn", "Did you mean 'taken'"),
        (FORMULA, "shouted", "differ only in case"),
        ("Surv(time, event) ~ arm * x2", "taken", "interaction"),
        ("Surv(time, event) ~ x2 + arm", "taken", "must mark from 2"),
        ("Surv(time, event) ~ 1", "taken", "first term"),
    ],
)
def test_bad_trials_are_refused(formula, received, message):
    data = trial()
    data["shouted"] = data["taken"].mask(data.index == 4, "DRUG")
    with pytest.raises(sq.InputError, match=message):
        sq.trial_effects(formula, data, received=received)


def test_a_bad_seed_is_an_error_and_not_a_note(lung):
    with pytest.raises(sq.InputError, match="seed"):
        sq.subgroups("Surv(time, event) ~ sex", lung, "cut(age, [60])", tau=0.5, seed=-1)


def test_a_subgroup_must_be_fixed_at_the_start():
    heart = sq.datasets.load("heart")
    with pytest.raises(sq.InputError, match="changes within a subject"):
        sq.subgroups("Surv(start, stop, event) ~ surgery", heart, "transplant", id="id")


def test_participants_are_the_rows_that_a_model_uses(lung):
    formula = "Surv(time, event) ~ meal_calories + weight_loss"
    people = sq.participants(formula, lung)
    assert people.data.index.equals(sq.cox(formula, lung).residuals().index)
    assert dict(people.table().to_numpy()) == {
        "Rows in the data": 228,
        "Rows dropped": 57,
        "with meal_calories missing": 47,
        "with weight_loss missing": 14,
        "Subjects analysed": 171,
        "Events": 124,
    }
    assert len(people.dropped()) == 57


def test_split_rows_merge_unless_follow_up_has_gaps(lung):
    data = lung.assign(id=range(228), start=0.0, stop=lung["time"] * 1.0)
    late = data.assign(start=data["stop"] / 2)
    rows = pd.concat([late, data.assign(stop=late["start"], event=0)], ignore_index=True)
    formula, columns = "Surv(start, stop, event) ~ sex", ["id", "start", "stop", "event"]
    merged = sq.participants(formula, rows, id="id").merged()
    assert_frame_equal(merged[columns], data[columns])
    rows.loc[0, "start"] += 1
    with pytest.raises(sq.InputError, match="gaps"):
        sq.participants(formula, rows, id="id").merged()


@settings(max_examples=60)
@given(
    column=st.text(st.sampled_from("ab ._-+~'\"\\$é日#(1"), min_size=1, max_size=6),
    label=st.text(st.sampled_from("ab `'\\~^&é"), max_size=5),
)
def test_a_formula_written_back_means_the_same(column, label):
    name, value = quote(column), spell_value(label)
    text = f"Surv(log(t), {name} == {value} & !z) ~ factor({name}, ref={value}):I(x^2 - 1)"
    parsed = parse_formula(text)
    again = parse_formula(f"{parsed.outcome.spelling} ~ {spell_term(parsed.terms[0])}")
    assert (again.outcome, again.terms) == (parsed.outcome, parsed.terms)


def test_the_groups_of_a_frailty_are_clusters_in_a_comparison_of_percentiles():
    data = trial(120).assign(site=np.arange(120) % 8)
    options = {"received": "taken", "tau": 0.3}
    frail = sq.trial_effects(f"{FORMULA} + (1 | site)", data, **options)
    clustered = sq.trial_effects(FORMULA, data, cluster="site", **options)
    assert_frame_equal(frail.table(), clustered.table())
    assert any("are clusters" in note for note in frail.notes())
