"""One model of the clinical covariates and a screen's top markers, allowing for their selection."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from survquant.arrays import Floats, Ints
from survquant.data.arguments import read_count, read_numbers
from survquant.data.columns import Frame
from survquant.data.formula import quote
from survquant.data.who_was_analysed import Sample
from survquant.errors import InputError, check_choice, listing
from survquant.inference.resampling import read_seed
from survquant.io.saved_models import saveable
from survquant.kernels.screen.statuses import Status
from survquant.regression.dose_response import DoseResponse
from survquant.regression.fitted_regression import Regression
from survquant.regression.interaction import Interaction
from survquant.screening.catalogue import MOST_MARKERS, MOST_SPLITS, UNITS
from survquant.screening.chosen_markers import Markers, fit_model
from survquant.screening.inputs import ScreenInputs
from survquant.screening.joint_predictions import Chosen, Signature
from survquant.screening.method import MEANINGS
from survquant.screening.sample_splitting import Split, aggregate, choose, draw_splits
from survquant.screening.selection_intervals import either

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CONFIRMED = 0.05
_LEFT_OUT = "left out: it cannot be estimated beside the covariates and the better markers"
_NAIVE = "includes a selected marker, so it has only naive limits"
_IGNORED = "These intervals and tests ignore that the same patients chose the model's markers."


@saveable
@dataclass(frozen=True, repr=False, eq=False)
class JointModel(Signature):
    """The covariates and top markers of a screen, fitted together at each of its percentiles.

    Attributes:
        per: The unit of a marker's effect, as in the screen: "unit", "SD" or "interquartile range".
    """

    model: str
    per: str
    splits: int
    _terms: pd.DataFrame
    _remarks: tuple[str, ...]

    SAVED = (*Signature.SAVED, "model", "per", "splits", "_terms", "_remarks")

    @property
    def title(self) -> str:
        return f"Joint {self.model}"

    def table(self, *, level: float = 0.95) -> pd.DataFrame:
        """One row for each term, and for each tau of a quantile screen.

        A marker's ordinary interval is only in `naive_lower` and `naive_upper`. Its `p_value`
        comes from sample splitting, and `selected` is the share of splits that chose it.
        """
        terms, is_marker = self._terms, self._terms["marker"]
        rows = pd.MultiIndex.from_frame(terms[["fit", "term"]])
        joint, alone = (
            pd.concat({at: _intervals(fit, level) for at, fit in enumerate(fits)})
            .reindex(rows)
            .set_axis(terms.index)
            for fits in zip(*self._fits, strict=True)
        )
        # Adding markers changes what the intercept means, so only the joint fit's is used.
        alone = alone.mask(terms["term"] == "Intercept", joint, axis=0)
        lower, upper, p_value = either(joint, alone)
        table = terms.filter(["tau", "term", "marker", "estimate"]).assign(
            std_error=terms["std_error"].mask(is_marker),
            lower=lower.mask(is_marker),
            upper=upper.mask(is_marker),
            p_value=terms["p_value"].where(is_marker, p_value),
            naive_lower=joint["lower"] * terms["unit"],
            naive_upper=joint["upper"] * terms["unit"],
            selected=terms["selected"],
        )
        if "tau" not in table:
            with np.errstate(over="ignore"):
                table["hazard_ratio"] = np.exp(table["estimate"])
        return table.assign(note=terms["note"])

    def refit(
        self, data: Frame | None = None, formula: str | None = None, **changes: Any
    ) -> "JointModel":
        """Screen again with the same options, and fit the markers that are then the best.

        Args:
            data: By default, the patients who were screened.
            formula: By default, the screen's, which has no markers.
            **changes: Options of `screen` or of `joint_model` to set differently, such as `k=`, or
                `features=` for patients whom the screened matrix lacks.
        """
        if (own := vars(self).get("_chosen")) is None:
            raise InputError("A stored model does not hold its screen. Run the screen again.")
        joint = {"k": own.k, "splits": self.splits, "seed": own.seed}
        joint = {name: changes.pop(name, value) for name, value in joint.items()}
        screened = own.inputs.screen_again(data, formula, **changes)
        return screened.joint_model(**joint, executor=changes.get("executor"))

    def naive_fit(self, tau: float | None = None) -> Regression:
        """The ordinary regression, whose intervals and tests all ignore the selection.

        Its markers' effects are per unit.

        Args:
            tau: Which model, if a quantile screen had several percentiles.
        """
        taus = [] if self.fitted_taus is None else self.fitted_taus.tolist()
        if tau is None and len(taus) < 2:
            return self._models[0]
        if not taus:
            raise InputError("A hazard model has no percentiles. Leave tau out.")
        if tau is None:
            raise InputError(
                f"Each tau has its own markers. Give tau: one of {listing(taus, quote=False)}."
            )
        check_choice("tau", tau, taus)
        return self._models[taus.index(tau)]

    @property
    def covariance(self) -> pd.DataFrame:
        """The ordinary covariance, which ignores the selection. It is NaN between percentiles."""
        terms = self._terms
        values = np.full((len(terms), len(terms)), np.nan)
        for at, fit in enumerate(self._models):
            rows, names = np.flatnonzero(terms["fit"] == at), list(fit.names)
            wanted = terms["term"].iloc[rows]
            own = pd.DataFrame(fit.covariance.to_numpy(), names, names)
            values[np.ix_(rows, rows)] = own.reindex(index=wanted, columns=wanted)
        labels = terms.set_index(list(terms.filter(["tau", "term"]))).index
        return pd.DataFrame(values * np.outer(terms["unit"], terms["unit"]), labels, labels)

    def contrast(self, weights: Mapping[str, float], *, level: float = 0.95) -> pd.DataFrame:
        """A weighted sum of the table's estimates, at each tau whose model has all its terms.

        As in `table`, a sum that includes a marker has only naive limits.

        Args:
            weights: Such as `{"age": 10}`.
            level: The confidence level.
        """
        if not isinstance(weights, Mapping):
            raise InputError('A contrast maps terms to weights, as in {"age": 10}.')
        sizes = read_numbers("The weights of a contrast", list(weights.values()))
        weights = dict(zip(weights, sizes.tolist(), strict=True))
        markers, tables = self._terms[self._terms["marker"]], []
        named = set(markers["term"]).intersection(weights)
        for at, (fit, confirmed) in enumerate(self._fits):
            if not named <= set(fit.names):
                continue
            units = markers[markers["fit"] == at].set_index("term")["unit"].dropna()
            scaled = {name: weight * units.get(name, 1.0) for name, weight in weights.items()}
            joint = fit.contrast(scaled, level=level)
            if named:
                alone = joint.assign(lower=np.nan, upper=np.nan, p_value=np.nan)
            else:
                alone = (
                    joint if "Intercept" in weights else confirmed.contrast(weights, level=level)
                )
            lower, upper, p_value = either(joint, alone)
            table = joint.assign(
                term=fit.contrast(weights)["term"], lower=lower, upper=upper, p_value=p_value
            )
            table = table.assign(naive_lower=joint["lower"], naive_upper=joint["upper"])
            if named:
                table = table.assign(std_error=np.nan, note=_NAIVE)
            ratios = fit.effect_scale.ratio_columns
            for ratio, name in ratios.items():
                table[ratio] = table[ratio].mask(
                    table[ratio].notna(), fit.effect_scale.base ** table[name]
                )
            tables.append(table)
        if not tables:
            raise InputError(f"No one model has an estimate for each of {listing(sorted(named))}.")
        return pd.concat(tables, ignore_index=True)

    def term_tests(self) -> pd.DataFrame:
        """Test each term given the others, allowing for the selection as `table` does.

        A marker has its p-value from sample splitting, and no statistic. A covariate has the weaker
        of its Wald tests with and without the unconfirmed markers. There is no test of all
        the terms at once.
        """
        tables = []
        for at, (fit, confirmed) in enumerate(self._fits):
            markers = self._terms.query(f"marker and fit == {at}").filter(
                ["tau", "term", "p_value"]
            )
            tests = fit.term_tests()
            tests = tests[~tests["term"].isin([*markers["term"], "global"])].reset_index(drop=True)
            if len(tests):
                alone = confirmed.term_tests().head(len(tests))
                tests = tests.mask(
                    (alone["p_value"] > tests["p_value"]) | alone["p_value"].isna(), alone, axis=0
                )
                tables.append(tests)
            tables.append(markers.reindex(columns=tests.columns).assign(df=1))
        return pd.concat(tables, ignore_index=True)

    def dose_response(
        self, variable: str, *, tau: float | None = None, **options: Any
    ) -> DoseResponse:
        """As for any regression, from `naive_fit(tau)`, with a note that says so."""
        curve = self.naive_fit(tau).dose_response(variable, **options)
        return replace(curve, remarks=(*curve.remarks, _IGNORED))

    def interaction(
        self, first: str, second: str, *, tau: float | None = None, **options: Any
    ) -> Interaction:
        """As for any regression, from `naive_fit(tau)`, with a note that says so."""
        cells = self.naive_fit(tau).interaction(first, second, **options)
        return replace(cells, remark=f"{cells.remark} {_IGNORED}".strip())

    def plot(self, *, tau: float | None = None, level: float = 0.95) -> "Figure":
        """A forest plot. The markers' intervals are the naive ones, and their labels say so.

        Markers are drawn per SD, unless the screen had `per=` or they are counts of alleles.

        Args:
            tau: Draw only this percentile's model.
            level: The confidence level.
        """
        from survquant.plots.selected_markers import plot_selected

        table, naming = self.table(level=level).query("term != 'Intercept'"), self.naming
        if tau is not None:
            self.naive_fit(tau)  # which checks that there is such a model
            table = table[table["tau"] == tau]
        for end in ("lower", "upper"):
            table = table.assign(**{end: table[end].mask(table["marker"], table[f"naive_{end}"])})
        per = self.per
        if per == "unit" and "spread" in self._terms:  # or else markers could not share an axis
            per, ends = "SD", ["estimate", "lower", "upper"]
            table[ends] = table[ends].mul(self._terms["spread"].fillna(1)[table.index], axis=0)
        table = table.sort_values("marker", kind="stable")
        labels = table["term"].map(naming.coefficient) + np.where(table["marker"], " *", "")
        scale = self._models[0].effect_scale
        note = (
            f"* A marker, per {per}. It was selected in these same patients, so its effect "
            "looks too large and its interval too narrow."
        )
        base = scale.base if scale.ratio else None
        return plot_selected(
            table.assign(label=labels), base, naming.measure(scale.label), note, level
        )

    def summary_table(self) -> pd.DataFrame:
        table = self.table()
        table["selected"] = table["selected"].astype(object).where(table["marker"], "")
        effects = ["hazard_ratio", "estimate", "naive_lower", "naive_upper"]
        return table.filter(["tau", "term", *effects, "p_value", "selected", "note"])

    def notes(self) -> list[str]:
        return [
            f"Markers' effects are per {self.per}. The same patients chose the markers, so their "
            "estimates are too large and their naive intervals too narrow.",
            f"A marker's p-value comes from {self.splits} random splits, which screen on one half "
            "and test on the other, and allows for all the features screened. The covariates' "
            "intervals and p-values allow for the unconfirmed markers, those with p above "
            f"{_CONFIRMED}, being real or being noise.",
            *self._preparation.notes(),
            *self._remarks,
        ]


def joint_model(
    inputs: ScreenInputs,
    sample: Sample,
    top: Mapping[float | None, Ints],
    *,
    k: int,
    splits: int,
    seed: int,
) -> JointModel:
    """Fit each tau's top markers, given by position, and test them on held-out halves."""
    if (treatment := inputs.options.get("interaction")) is not None:
        raise InputError(
            "A joint model adds main effects, and this screen tested interactions. Fit the "
            f"products to .data(k), with terms such as {quote(treatment)} * marker."
        )
    k = read_count("k", k, 1, MOST_MARKERS)
    count = read_count("splits", splits, 1, MOST_SPLITS)
    halves = draw_splits(inputs, count, read_seed(seed))
    markers = Markers(inputs).including(np.concatenate(list(top.values())))
    chosen = choose(inputs, halves, list(map(markers.values, top.values())), k).swapaxes(0, 1)
    markers = markers.including(chosen[chosen >= 0])
    tables, remarks = [], []
    fits: list[tuple[Regression, Regression]] = []
    are_counts = markers.are_counts(np.concatenate(list(top.values())))
    for (tau, best), picks in zip(top.items(), chosen, strict=True):
        table, notes, fit = _fit(markers, list(best), tau, seed)
        table["fit"] = len(fits)
        tests = [_test_half(markers, best, *pair, tau) for pair in zip(halves, picks, strict=True)]
        table.loc[table["marker"], "p_value"] = p_values = aggregate(np.array(tests))
        kept = [at for at in best if markers.names[at] in fit.names]
        confirmed = [at for at in best[p_values <= _CONFIRMED] if at in kept]
        fewer = fit if confirmed == kept else fit_model(markers.adjusted_for(confirmed), tau, seed)
        fits.append((fit, fewer))
        table.loc[table["marker"], "selected"] = (picks[:, :, None] == best).any(axis=1).mean(0)
        if not are_counts:
            table.loc[table["marker"], "spread"] = np.nanstd(markers.values(best), axis=1, ddof=1)
        tables.append(table)
        remarks += notes
    if failed := sum(half.method is None for half in halves):
        remarks.append(f"{failed} of the halves could not be screened, and count as choosing none.")
    hazards = "Cox model" if inputs.options.get("cause") is None else "Fine-Gray model"
    fields = Signature.fields_of(Chosen(inputs, markers, k, seed), fits, sample)
    return JointModel(
        model={"cox": hazards, "weighted-cox": "weighted Cox model"}.get(
            inputs.method, "quantile regression"
        ),
        _preparation=inputs.features.preparation_for(fields["_labels"].values()),
        per=UNITS[inputs.options.get("per", "unit")],
        splits=count,
        _terms=pd.concat(tables, ignore_index=True),
        _remarks=tuple(remarks),
        **fields,
    )


def _test_half(
    markers: Markers, best: Ints, split: Split, picks: Ints, tau: float | None
) -> Floats:
    """Each top marker's p-value on the testing half, times the number of markers tested there."""
    p_values = np.ones(len(best))
    if np.isin(picks, best).any():
        tested = markers.estimable(list(picks[picks >= 0]), split.testing)
        for at in np.flatnonzero(np.isin(best, tested)):
            others = [marker for marker in tested if marker != best[at]]
            p_values[at] = len(tested) * markers.test(best[at], others, split.testing, tau)
    return np.minimum(p_values, 1.0)


def _fit(
    markers: Markers, best: list[int], tau: float | None, seed: int
) -> tuple[pd.DataFrame, list[str], Regression]:
    """The terms of the model on all the patients, with the markers last, its notes and the fit."""
    kept = markers.estimable(best, np.arange(len(markers.inputs.data)))
    fit = fit_model(markers.adjusted_for(kept), tau, seed)
    names = [markers.names[marker] for marker in best]
    terms = (
        fit.table().set_index("term").reindex(columns=["estimate", "std_error", "p_value", "note"])
    )
    terms = terms.reindex([*terms.index.difference(names, sort=False), *names])
    left_out = terms.index.isin([markers.names[marker] for marker in best if marker not in kept])
    terms = terms.assign(
        marker=terms.index.isin(names),
        selected=np.nan,
        unit=1.0,
        note=np.where(left_out, _LEFT_OUT, terms["note"].astype(object).fillna("")),
    )
    if markers.inputs.options.get("per", "unit") != "unit":
        _rescale(terms, names, markers.units(best))
    # A hazard model's notes hold an overall test and a concordance that ignore the selection.
    notes = [] if tau is None else fit.notes()
    if fit.sample.rows_dropped:
        notes = [" ".join(fit.sample.describe()), *notes]
    terms = terms.rename_axis("term").reset_index()
    if tau is None:
        return terms, notes, fit
    return terms.assign(tau=tau), [f"At tau {tau:g}: {note}" for note in notes], fit


def _intervals(fit: Regression, level: float) -> pd.DataFrame:
    """A fit's own intervals by term, which allow for few events or units."""
    columns = ["term", "estimate", "lower", "upper", "p_value"]
    return fit.table(level=level).reindex(columns=columns).set_index("term").astype(float)


def _rescale(terms: pd.DataFrame, names: list[str], units: Floats) -> None:
    factors = np.where(units > 0, units, np.nan)
    terms.loc[names, ["estimate", "std_error", "unit"]] *= factors[:, None]
    terms.loc[np.array(names)[units == 0], "note"] = MEANINGS[Status.NO_SPREAD]
