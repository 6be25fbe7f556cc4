"""Intervals under propensity weights, against refitting both models with other multipliers."""

import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest
from scipy import special

import survquant as sq

PROPENSITY, OUTCOME = "arm ~ z + male", "Surv(time, event) ~ arm"


def cohort(size, groups=2, seed=0):
    random = np.random.default_rng(seed)
    z, male = random.standard_normal(size), random.integers(0, 2, size)
    odds = np.outer(0.6 * z + 0.4 * male - 0.2, np.linspace(0, 1, groups))
    arm = (odds + random.gumbel(size=odds.shape)).argmax(axis=1)
    time = random.weibull(2, size) * np.exp(0.2 * arm - 0.6 * z)
    end, site = random.uniform(0.5, 4, size), random.permutation(size) // 2
    cause = (time <= end) * random.choice([1, 1, 2], size)
    columns = {"time": np.minimum(time, end), "event": time <= end, "cause": cause}
    return pd.DataFrame({**columns, "arm": arm, "z": z, "male": male, "site": site})


def reweighted(data, multipliers, target="ate"):
    """The data with weights from a multinomial model that is fitted under the multipliers."""
    x, member = np.c_[np.ones(len(data)), data[["z", "male"]]], np.eye(3)[data["arm"]]
    later = data["arm"].max()
    beta = np.zeros((later, 3))
    for _ in range(7):
        chances = special.softmax(np.c_[np.zeros(len(x)), x @ beta.T], axis=1)
        p = chances[:, 1:]
        spread = p[:, :, None] * (np.eye(later) - p[:, None])
        information = np.einsum("ijk,ia,ib->jakb", spread, x * multipliers[:, None], x)
        score = ((member[:, 1 : later + 1] - p).T * multipliers) @ x
        beta += np.linalg.solve(information.reshape(beta.size, -1), score.ravel()).reshape(-1, 3)
    density = {"ate": 1, "att": chances[:, 1], "overlap": 1 / (1 / chances).sum(axis=1)}[target]
    return data.assign(w=multipliers * density / chances[np.arange(len(x)), data["arm"]])


def from_curves(data, **options):
    curves = sq.kaplan_meier(OUTCOME, data, **options)
    return [curves.at(1), curves.differences(1), curves.restricted_mean_differences(1.5)]


def from_counts(data, **options):
    incidence = sq.cumulative_incidence("Surv(time, cause) ~ arm", data, **options)
    return [incidence.at(1), sq.nelson_aalen(OUTCOME, data, **options).differences(1)]


def from_rates(data, **options):
    return [sq.incidence_rates(OUTCOME, data, **options).table()]


def from_cox(data, **options):
    return [sq.cox(OUTCOME, data, **options).table()]


def from_fine_gray(data, **options):
    return [sq.fine_gray("Surv(time, cause) ~ arm", data, cause=1, **options).table()]


def from_aft(data, **options):
    return [sq.aft(OUTCOME, data, **options).table()]


def stacked(tables, column):
    return np.concatenate([table[column] for table in tables])


@pytest.mark.parametrize(
    ("ask", "target", "groups", "options"),
    [
        (from_cox, "ate", 2, {}),
        (from_cox, "overlap", 3, {"cluster": "site", "where": "z > -1"}),
        (from_aft, "att", 3, {"cluster": "site"}),
        (from_fine_gray, "att", 2, {"cluster": "site"}),
        (from_curves, "ate", 2, {"where": "z < 1.5"}),
        (from_counts, "overlap", 2, {"cluster": "site"}),
        (from_rates, "ate", 2, {"cluster": "site", "where": "z < 1.5"}),
    ],
)
def test_errors_are_those_of_the_infinitesimal_jackknife(ask, target, groups, options):
    data, step = cohort(170 if "cluster" not in options else 200, groups), 1e-6
    treated = {"treated": 1} if target == "att" else {}
    weights = sq.propensity_weights(PROPENSITY, data, target=target, **treated)
    found = ask(data, sampling_weights=weights, **options)
    units = data["site"].to_numpy() if "cluster" in options else np.arange(len(data))

    def estimates(unit):
        again = reweighted(data, 1 + step * (units == unit), target)
        return stacked(ask(again, sampling_weights="w", **options), "estimate")

    base = estimates(-1)
    assert stacked(found, "estimate") == pytest.approx(base, rel=1e-7)
    influences = np.array([estimates(unit) - base for unit in np.unique(units)]) / step
    expected = np.linalg.norm(influences, axis=0)
    assert stacked(found, "std_error") == pytest.approx(expected, rel=1e-3)


@pytest.fixture(scope="module")
def data():
    return cohort(500)


@pytest.fixture(scope="module")
def weights(data):
    return sq.propensity_weights(PROPENSITY, data)


def test_quantile_replicates_match_a_bootstrap_that_refits_the_weights(data, weights):
    def ask(data, weights, **options):
        options |= {"taus": [0.25, 0.5], "where": "z > -1.5", "sampling_weights": weights}
        return sq.quantile_regression(OUTCOME, data, **options).table()

    random = np.random.default_rng(1)
    draws = [
        ask(reweighted(data, random.standard_exponential(len(data))), "w", replicates=0)["estimate"]
        for _ in range(300)
    ]
    errors = ask(data, weights, replicates=2000)["std_error"].to_numpy()
    assert errors == pytest.approx(np.std(draws, axis=0), rel=0.12)
    as_known = ask(data.assign(w=weights.weights), "w", replicates=2000)["std_error"].to_numpy()
    assert (errors < 0.95 * as_known)[1::2].all()


def test_the_jackknife_of_few_clusters_refits_the_weights(data, weights):
    data = data.assign(site=data["site"] % 12)
    fit = sq.cox(OUTCOME, data, sampling_weights=weights, cluster="site")
    without = [reweighted(data, 1.0 * (data["site"].to_numpy() != site)) for site in range(12)]
    refits = [sq.cox(OUTCOME, one, sampling_weights="w").coefficients.item() for one in without]
    assert fit.variance == "jackknife"
    assert fit.covariance.iloc[0, 0] ** 0.5 == pytest.approx(np.std(refits) * 11**0.5, rel=0.08)


def test_the_log_rank_test_is_the_score_test_of_cox(data, weights):
    test = sq.logrank(OUTCOME, data, sampling_weights=weights)
    score = sq.cox(OUTCOME, data, sampling_weights=weights).term_tests("score")["statistic"][0]
    known = sq.logrank(OUTCOME, data.assign(w=weights.weights), sampling_weights="w")
    assert test.statistic == pytest.approx(score, rel=1e-3)
    assert test.statistic > 1.3 * known.statistic


def test_a_cox_curve_has_the_error_of_kaplan_meier_s(data, weights):
    fit = sq.cox("Surv(time, event) ~ strata(arm)", data, sampling_weights=weights)
    times = np.quantile(data["time"][data["event"]], [0.25, 0.5, 0.75], method="lower")
    curves = sq.kaplan_meier(OUTCOME, data, sampling_weights=weights).at(times)
    predicted = fit.predict_survival({"arm": [0, 1]}, times)
    assert predicted["std_error"].to_numpy() == pytest.approx(curves["std_error"], rel=0.08)


MODELS = {
    "cox": lambda data, **options: sq.cox(OUTCOME, data, **options),
    "weighted cox": lambda data, **options: sq.weighted_cox(OUTCOME, data, horizon=2, **options),
    "exact": lambda data, **options: sq.quantile_regression(OUTCOME, data, taus=0.4, **options),
    "laplace": lambda data, **options: sq.quantile_regression(
        OUTCOME, data, taus=0.4, method="laplace", resampling="sandwich", **options
    ),
    "unconditional": lambda data, **options: sq.unconditional_quantile_regression(
        OUTCOME, data, taus=0.4, replicates=200, **options
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_no_answer_depends_on_the_order_or_units_of_either_table(name, data):
    data, model = data.assign(time=data["time"].round(1) + 0.1), MODELS[name]
    shuffled = data.sample(frac=1, random_state=0).reset_index(drop=True)
    rescaled = shuffled.assign(z=1000 * shuffled["z"] + 5000)
    tables = [
        model(
            fitted, sampling_weights=sq.propensity_weights(PROPENSITY, source, target="att")
        ).table()
        for source, fitted in ((data, data), (data, shuffled), (rescaled, rescaled))
    ]
    assert tables[0]["std_error"].gt(0).all()
    for table in tables[1:]:
        pd.testing.assert_frame_equal(table, tables[0], rtol=1e-5)


def test_rows_that_the_model_drops_or_selects_keep_their_weights(data):
    data = data.assign(
        z=data["z"].mask(data.index % 50 == 0), time=data["time"].mask(data.index < 9)
    )
    weights = sq.propensity_weights(PROPENSITY, data, where="site >= 10")
    chosen = sq.cox(OUTCOME, data, sampling_weights=weights, where="male == 1")
    column = sq.cox(
        OUTCOME, data.assign(w=weights.weights), sampling_weights="w", where="male == 1"
    )
    assert chosen.coefficients.item() == column.coefficients.item()
    named = {"the condition site >= 10 not met": 10, "the weight missing": 7}
    assert column.sample.reasons["the weight missing"] == sum(named.values())
    assert chosen.sample.reasons == column.sample.reasons | named
    for same in (
        sq.cox(OUTCOME, data[data["male"] == 1], sampling_weights=weights),
        chosen.refit(),
    ):
        pd.testing.assert_frame_equal(same.table(), chosen.table())


def test_other_data_are_refused(data, weights):
    with pytest.raises(sq.InputError, match="estimated from other data"):
        sq.cox(OUTCOME, cohort(500, seed=1), sampling_weights=weights)
    with pytest.raises(sq.InputError, match="estimated from other data"):
        sq.kaplan_meier(OUTCOME, pd.concat([data, data[:1]]), sampling_weights=weights)
    with pytest.raises(sq.InputError, match="rest on 'z'"):
        sq.cox(OUTCOME, data.drop(columns="z"), sampling_weights=weights)
    by_sex = sq.propensity_weights("arm ~ male", data)
    with pytest.raises(sq.InputError, match="does not show that these 200 are among them"):
        sq.cox(OUTCOME, cohort(200, seed=1), sampling_weights=by_sex)


def test_split_follow_up_gives_the_same_fit(data, weights):
    data = data.assign(id=data.index, start=0.0)
    later = data[data["time"] > 1]
    early = data.assign(time=data["time"].clip(upper=1), event=data["event"] & (data["time"] <= 1))
    rows, formula = pd.concat([early, later.assign(start=1.0)]), "Surv(start, time, event) ~ arm"
    expected = sq.cox(OUTCOME, data, sampling_weights=weights).table()
    for source in (rows, data):
        by_subject = sq.propensity_weights(PROPENSITY, source, id="id")
        fit = sq.cox(formula, rows, sampling_weights=by_subject, id="id")
        pd.testing.assert_frame_equal(fit.table(), expected)
    with pytest.raises(sq.InputError, match="give the model id='id'"):
        sq.cox(formula, rows, sampling_weights=by_subject)
    with pytest.raises(sq.InputError, match="id='id' for both the weights"):
        sq.cox(formula, rows, sampling_weights=sq.propensity_weights(PROPENSITY, rows), id="id")
    with pytest.raises(sq.InputError, match="'start' changes within 'id'"):
        sq.propensity_weights("arm ~ start", rows, id="id")


def test_a_refit_to_other_data_estimates_the_weights_again(data, weights):
    other = cohort(300, seed=2)
    expected = sq.cox(OUTCOME, other, sampling_weights=sq.propensity_weights(PROPENSITY, other))
    again = sq.cox(OUTCOME, data, sampling_weights=weights).refit(other)
    pd.testing.assert_frame_equal(again.table(), expected.table())


@pytest.mark.parametrize("name", ["cox", "exact"])
def test_stored_fits_answer_the_same_and_saved_ones_hold_no_weight(name, data, weights, tmp_path):
    fit = MODELS[name](data, sampling_weights=weights)
    (tmp_path / "fit.pickle").write_bytes(pickle.dumps(fit))
    fit.save(tmp_path / "fit.survquant")
    pickled, saved = (sq.load(tmp_path / f"fit.{kind}") for kind in ("pickle", "survquant"))
    for stored in (pickled.refit(), saved):
        assert repr(stored) == repr(fit)
    assert "Propensity weights from arm ~ z + male" in repr(saved)
    with zipfile.ZipFile(tmp_path / "fit.survquant") as archive:
        content = b"".join(archive.read(member) for member in archive.namelist())
    assert not any(weight.tobytes() in content for weight in weights.weights.to_numpy())


def test_rows_that_the_weights_condition_left_out_are_counted_under_it():
    data = cohort(300).assign(site=lambda d: d["site"].mask(d.index < 4))
    weights = sq.propensity_weights(PROPENSITY, data, where="site >= 10")
    men = data[data["male"] == 1]
    sample = sq.cox(OUTCOME, data, sampling_weights=weights, where="male == 1").sample
    assert sample.reasons == {
        "the condition male == 1 not met": len(data) - len(men),
        "the condition site >= 10 not met": (men["site"] < 10).sum(),
        "the condition site >= 10 unknown": men["site"].isna().sum(),
    }
    assert sample.unselected == sample.rows_dropped
    with pytest.raises(sq.InputError, match="weights are for those with site >= 10"):
        sq.cox(OUTCOME, data, sampling_weights=weights, where="site < 10")
