"""What the two penalised models share: tables, markers, tuning and refitting."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from survquant.arrays import Floats
from survquant.data.arguments import read_count
from survquant.data.columns import Frame, as_frame
from survquant.data.design import Covariates, Design
from survquant.errors import InputError, check_choice
from survquant.inference.display import format_number
from survquant.inference.recipe import if_picklable
from survquant.inference.wald import ChiSquare
from survquant.penalised_models import after_selection
from survquant.penalised_models.kept_markers import Markers
from survquant.penalised_models.shrunk import NO_INTERVAL, Shrunk
from survquant.penalised_models.store import ONE_KIND, Store, read_preparations, read_store
from survquant.penalised_models.training import Training, read_training
from survquant.regression.curve import Curve
from survquant.regression.fitted_regression import Regression
from survquant.regression.new_values import NewValues
from survquant.regression.point_curves import PointCurve
from survquant.regression.population import Population
from survquant.regression.predictor import Prognosis, Recipe

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_KEEPS_NONE = 1e30  # a penalty that no marker survives
_MOST_DRAWN = 100


@dataclass(frozen=True, repr=False, eq=False)
class PenalisedFit(Regression):
    """A penalised model. Its `design` has a column for each marker, and its `cohort` has none.

    Attributes:
        penalties: For each kind of features.
        l1_ratio: The lasso's share of the penalty.
        _clinical: The design of the formula's terms alone.
        _planes: The coefficients, all finite, with a row for each step of the solver.
        _shown: The rows of them that tables show, with NaN or ±inf for any that is undetermined.
        _values: The markers of the cohort's rows, with the gaps filled.
        _store: The features. A pickle may hold their paths instead, or nothing.
    """

    penalties: dict[str, float]
    l1_ratio: float
    _clinical: Design
    _markers: Markers
    _planes: Floats
    _shown: Floats
    _path: pd.DataFrame
    _penalties_followed: Floats
    _tuning: pd.DataFrame | None
    _remarks: tuple[str, ...]
    _values: Floats
    _store: Any

    SAVED = (
        *(name for name in Regression.SAVED if name != "design"),
        *("penalties", "l1_ratio", "_clinical", "_markers", "_planes", "_shown"),
        *("_path", "_penalties_followed", "_tuning"),
    )
    made_by = "penalised"

    def __getattr__(self, name: str) -> Any:
        """A saved model makes its design again, since no formula spells out the markers."""
        if name == "design" and "_markers" in vars(self):
            return vars(self).setdefault(name, self._markers.beside(self._clinical))
        return super().__getattr__(name)

    def __getstate__(self) -> dict[str, Any]:
        # The notes count the features, which a pickle may leave out, so they are written now.
        state = vars(self) | {"_notes": self._notes}
        if self.options is not None:
            state["options"] = if_picklable({**self.options, "features": None})
        if isinstance(state.get("_store"), Store):
            state["_store"] = self._store.for_pickle()
        return state

    @property
    def penalty(self) -> float | dict[str, float]:
        """The penalty, or with several kinds of features that of each."""
        return dict(self.penalties) if len(self.penalties) > 1 else max(self.penalties.values())

    @property
    def markers(self) -> list[str]:
        """The markers that predictions need."""
        return list(self._markers.terms)

    def refit(self, data: Frame | None = None, formula: str | None = None, **changes: Any) -> Self:
        """The same recipe, tuning included. The features are read again only for new patients."""
        return super().refit(data, formula, **{"features": vars(self).get("_store")} | changes)

    def _recounted(self, recount: Any) -> Self:
        """This fit, with `Store.recounted`."""
        fit = replace(self, _store=self._store.recounted(recount))
        vars(fit)["options"] = self.options
        return fit

    def _held_store(self, features: Any) -> Store:
        ids, options = self.cohort.frame([self.named["id"]]).iloc[:, 0], self.options or {}
        features = self._store if features is None else features
        preparations = read_preparations(features, options.get("transform"), options.get("layer"))
        return read_store(features, ids, options.get("keep"), preparations)

    def _recipe(self, features: Any) -> Recipe:
        # A fold predicts only for the store's own patients, so it must not read the source again.
        store = replace(self._held_store(features), source=None)
        refit = partial(self.refit, features=store, where=None)
        among = None if store.keep is None else len(store.all_names)
        return Recipe(self.cohort.frame(), refit, store, kept_features=among)

    def _training(self, features: Any) -> Training:
        store, taus = self._held_store(features), self.fitted_taus
        options: dict[str, Any] = {
            "model": "cox" if taus is None else "quantile",
            "taus": taus,
            "keep": store.keep,
            "preparations": store.preparations,
        }
        return read_training(
            self.formula,
            self.cohort.frame(),
            store,
            **options,
            l1_ratio=self.l1_ratio,
            where=None,
            units=self.named,
        )

    def _encode(self, new: pd.DataFrame, features: Any) -> Covariates:
        rows = self._clinical.encode(new)
        return replace(rows, x=np.hstack([rows.x, self._find(new, features).values]))

    def _find(self, new: Frame, features: Any) -> NewValues:
        return self._markers.find(as_frame(new), features, self.named["id"])

    def _prognosis(
        self, new: pd.DataFrame, features: Any, times: Floats, taus: Floats
    ) -> Prognosis:
        found = self._find(new, features)
        prognosis = super()._prognosis(new, found, times, taus)
        return replace(prognosis, cautions=found.cautions)

    def _predict(self, answer: Any, new: Frame | None, features: Any, *asked: Any) -> pd.DataFrame:
        if new is None or not self.markers:
            return super()._predict(answer, new, features, *asked)
        found = self._find(new, features)
        table = super()._predict(answer, new, found, *asked)
        each = len(table) // max(len(found.values), 1)
        notes = table["note"].mask(found.gaps.all(axis=1).repeat(each), "no marker has a value")
        return found.noted(table.assign(note=notes), self.sample.subjects, NO_INTERVAL)

    def with_markers(self, new: Frame | None = None, *, features: Any = None) -> pd.DataFrame:
        """Some patients with the model's markers as columns, and their gaps filled.

        Args:
            new: By default, the patients who were fitted.
            features: Their features, unless `new` has the markers already.
        """
        if new is None:
            frame, values = self.cohort.frame(), self._values
        else:
            frame = as_frame(new)
            values = self._find(frame, features).values
        markers = pd.DataFrame(values, frame.index, self.markers)
        return pd.concat([frame.drop(columns=self.markers, errors="ignore"), markers], axis=1)

    def _population(self, data: Frame | None) -> Population:
        if data is not None:
            return super()._population(self.with_markers(data))
        frame = self.with_markers().reset_index(drop=True)
        return replace(super()._population(None), design=self.design, frame=frame)

    @abstractmethod
    def _curve_times(self, rows: Covariates) -> Floats:
        """The times at which to draw the mean of these rows' curves."""

    def _mean_curves(self, population: Population, settings: pd.DataFrame) -> list[Curve]:
        people = population.frame.iloc[population.people]
        return [
            PointCurve.of(self, population, one, self._curve_times(population.encode(people, one)))
            for one in (settings.iloc[[at]] for at in range(len(settings)))
        ]

    def combine(self, rows: Floats) -> Shrunk:
        finite = np.isfinite(self._shown)
        sums = np.where(finite, self._shown, 0) @ rows.T
        with np.errstate(invalid="ignore"):
            for at, column in np.argwhere(~finite):
                sums[at] += np.where(
                    rows[:, column] != 0, rows[:, column] * self._shown[at, column], 0
                )
        return Shrunk.of(sums)

    def tests(self, rows: Floats) -> list[ChiSquare]:
        return [ChiSquare(np.nan, len(rows))] * len(self._shown)

    def term_tests(self, kind: str = "wald") -> pd.DataFrame:
        """There are none: see `confirm`."""
        raise InputError(
            "These patients chose the markers, so ordinary tests do not hold. Use confirm() for "
            "the markers, and a model with no markers for the formula's terms."
        )

    def _covariance(self) -> Floats:
        return np.full((self._shown.size, self._shown.size), np.nan)

    def table(self, *, level: float = 0.95, simultaneous: bool = False) -> pd.DataFrame:
        """The formula's terms and the markers that are kept, per unit, at each tau if any.

        `per_sd` is a marker's effect per standard deviation, by which the markers are ordered.
        There are no intervals: `confirm` gives those that are valid after selection.

        Args:
            level: It changes nothing.
            simultaneous: Nor does this.
        """
        table = self.tabulate(Shrunk.of(self._shown), level, False)
        terms, steps = len(self._clinical.names), len(self._shown)
        deviations = np.append(np.full(terms, np.nan), self._markers.deviations)
        table.insert(
            list(table).index("term") + 1, "kind", (["term"] * terms + self._markers.kinds) * steps
        )
        table.insert(list(table).index("note"), "per_sd", (self._shown * deviations).ravel())
        return table[table["per_sd"] != 0].reset_index(drop=True)

    def summary_table(self) -> pd.DataFrame:
        table = self.table()
        shown = ["tau", "term", "kind", "estimate", self.effect_scale.ratio or "", "per_sd"]
        blanks = {
            name: table[name].map(format_number).where(table[name].notna(), "")
            for name in shown[-2:]
            if name
        }
        return table.filter(shown).assign(**blanks)

    def _describe(self) -> list[str]:
        counts = pd.Series(self._markers.kinds, dtype=object).value_counts()
        sizes = [
            f"{format_number(penalty)}{f' for {kind}' * (kind != ONE_KIND)} keeps "
            f"{counts.get(kind, 0):,} of {len(self._store.names[kind]):,} features"
            for kind, penalty in self.penalties.items()
        ]
        return [
            f"A penalty of {'; '.join(sizes)} (l1_ratio {self.l1_ratio:g}).",
            *self._remarks,
            *self._store.notes(),
            "These patients chose the markers, and the effects are shrunk, so there are no "
            "intervals. validate() says how well the model predicts, and confirm() tests markers.",
        ]

    def path(self) -> pd.DataFrame:
        """The effects that are not zero, per unit and per SD, at penalties down to the model's.

        With several kinds, `penalty` is that of the first. The others keep their ratios to it.
        """
        return self._path.copy()

    def tuning(self) -> pd.DataFrame:
        """The cross-validated loss at each penalty. `std_error` is of its excess over the least."""
        if self._tuning is None:
            raise InputError("The penalty was given, so nothing was tuned. Leave penalty out.")
        return self._tuning.copy()

    def stability(
        self, resamples: int = 100, *, seed: int = 0, features: Any = None
    ) -> pd.DataFrame:
        """How often each feature is chosen in random halves of the patients.

        A half takes √2 times the penalty, which holds back noise as well as the model's own does.

        Args:
            resamples: How many halves.
            seed: The same seed gives the same halves.
            features: The features again, if a pickle has left them out.
        """
        penalties = np.array(list(self.penalties.values()))
        return after_selection.stability(
            self._training(features), penalties, self.markers, resamples, seed
        )

    def confirm(
        self,
        k: int | None = None,
        *,
        splits: int = 50,
        level: float = 0.95,
        seed: int = 0,
        features: Any = None,
    ) -> pd.DataFrame:
        """Intervals and p-values for the markers that allow for their choice among all features.

        Each split chooses markers on half the patients, and fits them to the other half with no
        penalty. The intervals cover all the markers at once. Most are endless unless effects are
        strong, since a marker that a half fails to choose gets no estimate from that split.

        Args:
            k: How many markers each half chooses. By default, one for every ten events in the
                other half, up to ten.
            splits: How many random splits.
            level: The confidence level.
            seed: The same seed gives the same splits.
            features: The features again, if a pickle has left them out.
        """
        table = self.table().query("per_sd.notna()").filter(["tau", "term", "kind"])
        found = after_selection.confirm(self._training(features), table, k, splits, level, seed)
        return table.reset_index(drop=True).assign(**self.effect_scale.with_ratios(found))

    def contributions(self, *, level: float = 0.95, **options: Any) -> pd.DataFrame:
        """What each kind of features, and then all together, adds to the formula's terms.

        Every model is tuned and fitted again without each fold, and judged on that fold. The folds
        are the same for all. A positive `gain` over the `clinical` model is an improvement.

        Args:
            level: The confidence level.
            **options: Those of `validate`, such as `times`, `folds`, `repeats` and `features`.
        """
        store, tables = self._held_store(options.pop("features", None)), []
        given = self.penalties if self._tuning is None else None
        clinical = self._without_markers(store)
        choices = [[kind] for kind in store.names] + [list(store.names)] * (len(store.names) > 1)
        for kinds in choices:
            penalty = given and {kind: given[kind] for kind in kinds}
            model = self.refit(features=store.only(kinds), penalty=penalty)
            gains = model.validate(against=clinical, **options).gain(level=level)
            gains.insert(0, "kind", " + ".join(kinds))
            tables.append(gains)
        names = {"this_model": "with_kind", "other": "clinical", "estimate": "gain"}
        return pd.concat(tables, ignore_index=True).rename(columns=names)

    def _without_markers(self, features: Any = None) -> Self:
        """The same model of the same patients, with the formula's terms alone."""
        return self.refit(features=self._held_store(features), penalty=_KEEPS_NONE)

    def _shown_markers(self, top: int) -> int:
        if not self.markers:
            raise InputError("The model keeps no marker, so there is none to draw.")
        return read_count("top", top, 1, _MOST_DRAWN)

    def plot_path(self, tau: float | None = None) -> "Figure":
        """Each marker's effect per standard deviation, as the penalty falls to the model's.

        Args:
            tau: For a quantile model, which of its taus. By default, the one nearest the median.
        """
        from survquant.plots.penalised import plot_path

        self._shown_markers(1)
        path, label = self._path, "Log hazard ratio per SD"
        if (taus := self.fitted_taus) is not None:
            tau = taus[np.abs(taus - 0.5).argmin()] if tau is None else tau
            check_choice("tau", tau, taus.tolist())
            path, label = path[path["tau"] == tau], f"Effect per SD at τ = {tau:g}"
        elif tau is not None:
            raise InputError("A Cox model has no taus. Leave tau out.")
        return plot_path(path, self._penalties_followed, label)

    def plot_tuning(self) -> "Figure":
        """The cross-validated loss against the penalty, with the one that was chosen."""
        from survquant.plots.penalised import plot_tuning

        loss = "deviance per event" if self.fitted_taus is None else "check loss"
        return plot_tuning(self.tuning(), f"Cross-validated {loss}")
