"""Weights within imputations and on the command line, and E-values."""

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import survquant as sq
from survquant.cli.main import app

PROPENSITY, OUTCOME = "sex ~ age + weight_loss + meal_calories", "Surv(time, event) ~ sex"


@pytest.fixture(scope="module")
def lung():
    return sq.datasets.load("lung")


@pytest.fixture(scope="module")
def imputed(lung):
    return sq.impute(f"{OUTCOME} + age + weight_loss + meal_calories", lung, 4)


@pytest.mark.parametrize("model", [sq.cox, sq.aft])
def test_each_imputation_has_its_own_weights_and_the_fits_are_pooled(imputed, model):
    weights, own = sq.propensity_weights(PROPENSITY, imputed), []
    for at, table in enumerate(imputed):
        alone = sq.propensity_weights(PROPENSITY, table)
        assert weights.weights[at].tolist() == alone.weights.tolist()
        own.append(model(OUTCOME, table, sampling_weights=alone).table())
    estimates, errors = (np.array([one[name] for one in own]) for name in ("estimate", "std_error"))
    variance = np.mean(errors**2, axis=0) + (1 + 1 / 4) * np.var(estimates, axis=0, ddof=1)
    pooled = model(OUTCOME, imputed, sampling_weights=weights)
    assert pooled.sample.subjects == 228
    assert pooled.table()["estimate"].to_numpy() == pytest.approx(estimates.mean(axis=0))
    assert pooled.table()["std_error"].to_numpy() == pytest.approx(np.sqrt(variance))
    pd.testing.assert_frame_equal(pooled.refit(imputed).table(), pooled.table())


def test_balance_is_the_mean_over_the_imputations(imputed):
    own = [sq.propensity_weights(PROPENSITY, table).balance()["after"] for table in imputed]
    balance = sq.propensity_weights(PROPENSITY, imputed).balance()
    assert balance["after"].to_numpy() == pytest.approx(np.mean(own, axis=0))


def test_weights_and_imputations_must_belong_together(lung, imputed):
    weights = sq.propensity_weights(PROPENSITY, imputed)
    others = sq.impute(f"{OUTCOME} + age + weight_loss + meal_calories", lung, 4, seed=1)
    for data, given, message in (
        (lung, weights, "differ between imputations"),
        (others, weights, "estimated from other data"),
        (imputed, sq.propensity_weights(PROPENSITY, lung), "same table or imputations"),
    ):
        with pytest.raises(sq.InputError, match=message):
            sq.kaplan_meier(OUTCOME, data, sampling_weights=given)
    with pytest.raises(sq.InputError, match="drawn without 'ecog'"):
        sq.cox("Surv(ecog) ~ sex", imputed, sampling_weights=weights)


def test_the_remedy_for_a_gap_in_an_imputed_column_keeps_the_incomplete_rows(lung):
    formula, propensity = f"{OUTCOME} + age + factor(ecog)", "sex ~ age + factor(ecog)"
    where = "coalesce(ecog != 3, 1)"
    with pytest.raises(sq.InputError, match=re.escape(f"impute again with where={where!r}.")):
        sq.propensity_weights(propensity, sq.impute(formula, lung, 2))
    weights = sq.propensity_weights(propensity, sq.impute(formula, lung, 2, where=where))
    assert weights.sample.subjects == len(lung) - 1


def test_a_weighted_and_pooled_fit_is_validated(lung):
    """With nothing to impute, the answer is that of the weighted fit alone."""
    formula = f"{OUTCOME} + age"
    found = [
        sq.cox(formula, data, sampling_weights=sq.propensity_weights("sex ~ age", data))
        .validate(folds=3, repeats=1)
        .table()["estimate"]
        for data in (lung, sq.impute(formula, lung, 2))
    ]
    np.testing.assert_allclose(*found, rtol=1e-6)


def test_e_values_by_hand(lung):
    fit = sq.cox(f"{OUTCOME} + age + weight_loss", lung)
    rare, common = fit.e_values(rare=True), fit.e_values()
    # With the same risk ratio E with exposure and outcome, a confounder biases by E² / (2E − 1).
    bias = rare[["e_value", "e_value_limit"]].map(lambda e: e**2 / (2 * e - 1))
    assert bias["e_value"].to_numpy() == pytest.approx(np.exp(fit.coefficients.abs()))
    assert bias["e_value_limit"][0] == pytest.approx(rare["hazard_ratio_lower"][0])
    assert rare["e_value_limit"][2] == 1
    assert rare["note"][0] == "not a rare outcome: 71% had it"
    root = np.sqrt(common["hazard_ratio"].to_numpy())
    assert common["risk_ratio"].to_numpy() == pytest.approx((1 - 2**-root) / (1 - 2 ** (-1 / root)))
    assert (common["e_value"] < rare["e_value"]).all()


def test_an_e_value_does_not_depend_on_the_reference(lung):
    fit, columns = sq.weighted_cox(OUTCOME, lung), ["e_value", "e_value_limit"]
    reverse = fit.e_values({"sex[male]": -1})
    assert reverse["hazard_ratio"].item() < 1
    pd.testing.assert_frame_equal(reverse[columns], fit.e_values()[columns])


def test_e_values_of_pooled_and_saved_fits(lung, imputed, tmp_path):
    pooled = sq.cox(f"{OUTCOME} + meal_calories", imputed)
    limit = pooled.table()["hazard_ratio_lower"][0]
    found = pooled.e_values(rare=True)["e_value_limit"][0]
    assert found == pytest.approx(limit + np.sqrt(limit * (limit - 1)))
    pooled.save(tmp_path / "fit")
    pd.testing.assert_frame_equal(sq.load(tmp_path / "fit").e_values(), pooled.e_values())
    with pytest.raises(sq.InputError, match="for hazard ratios"):
        sq.aft(OUTCOME, lung).e_values()


def run(*arguments, status=0):
    result = CliRunner().invoke(app, ["fit", *arguments], catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def test_commands_give_the_library_s_tables(lung, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    weights = sq.propensity_weights(
        PROPENSITY, lung, target="att", treated="female", where="age>50"
    )
    options = "--target", "att", "--treated", "female", "--where", "age>50", "--csv"
    cox, curves = (
        call(OUTCOME, lung, sampling_weights=weights) for call in (sq.cox, sq.kaplan_meier)
    )
    model = "lung", OUTCOME, "--propensity", PROPENSITY
    for arguments, table in (
        (("cox", *model), cox.table()),
        (("cox", *model, "--table", "e-values", "--rare"), cox.e_values(rare=True)),
        (("kaplan-meier", *model, "--times", "300", "--differences"), curves.differences(300)),
        (("propensity", "lung", PROPENSITY, "--plot", "balance.svg"), weights.balance()),
        (("propensity", "lung", PROPENSITY, "--table", "weights"), weights.weights.to_frame()),
    ):
        numbers = table.select_dtypes("number")
        printed = pd.read_csv(io.StringIO(run(*arguments, *options).stdout))
        pd.testing.assert_frame_equal(printed[numbers.columns], numbers, check_dtype=False)
    assert "Overlap after" in Path("balance.svg").read_text("utf-8")


def test_the_weights_command_imputes_as_a_model_s_does(lung):
    imputed = sq.impute(f"{OUTCOME} + age + weight_loss + meal_calories", lung, 2, where="age>50")
    command = "propensity", "lung", PROPENSITY, "--imputations", "2", "--where", "age>50"
    assert "--outcome" in run(*command, status=1).output
    printed = run(*command, "--outcome", "Surv(time, event)", "--table", "weights", "--csv").stdout
    table = pd.read_csv(io.StringIO(printed))
    assert np.array_equal(table["row"], np.flatnonzero(lung["age"] > 50) + 1)
    expected = sq.propensity_weights(PROPENSITY, imputed).weights.to_numpy()
    assert table[["weight_1", "weight_2"]].to_numpy() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--target", "att"], "only with --propensity"),
        (["--propensity", PROPENSITY, "--sampling-weights", "age"], "not both"),
        (["--rare"], "only with --table e-values"),
    ],
)
def test_options_that_conflict(options, message):
    assert message in run("cox", "lung", OUTCOME, *options, status=1).output


@pytest.mark.parametrize(
    ("propensity", "remedy"),
    [
        ("sex ~ age + creatinine", "with --target overlap."),
        ("I(flc_group == 10) ~ age + mgus", """with --where "mgus != 'yes'"."""),
    ],
)
def test_a_command_spells_a_remedy_as_its_options(propensity, remedy):
    assert remedy in run("propensity", "flchain", propensity, status=1).output


def test_imputed_groups_are_counted_by_their_means(imputed):
    weights = sq.propensity_weights("I(meal_calories > 1000) ~ age", imputed)
    sizes = weights.table()["subjects"].round(1)
    assert f"(False: {sizes[0]:g}, True: {sizes[1]:g})" in repr(weights)
