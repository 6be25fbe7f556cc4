"""What a screen found."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from survquant.arrays import Ints
from survquant.data.arguments import read_count
from survquant.errors import InputError, check_choice, listing
from survquant.inference.display import printable
from survquant.inference.result import Result
from survquant.io.features import SampleMatch
from survquant.kernels.screen.statuses import Status
from survquant.screening.added_terms import column_names
from survquant.screening.catalogue import effect_of, title_of
from survquant.screening.chosen_markers import Markers
from survquant.screening.discovery import inflation_factor
from survquant.screening.gwas_catalog import check_per_allele, summary_statistics
from survquant.screening.hits import Hits
from survquant.screening.inputs import ScreenInputs
from survquant.screening.joint import JointModel, joint_model
from survquant.screening.method import (
    MEANINGS,
    SHARED_COLUMNS,
    Ranking,
    Scores,
    sort_keys,
    strongest,
)
from survquant.screening.screen_table import repeated_names

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_DISCOVERY_RATE = 0.05
_MOST_RANKED = 10**9
_MOST_COLUMNS = 5_000
# How many hits each plot shows by default, and at most.
HITS_SHOWN = {"curves": (4, 12), "effects": (6, 24), "forest": (10, 50)}
_NONE_TESTED = "The screen could test no feature. Its summary gives the reasons."
_NUMBERS = ("float64", "int64", "int32")
_COPIES_ON_WRITE = int(pd.__version__.split(".")[0]) >= 3


@dataclass(frozen=True, repr=False, eq=False)
class ScreenResult(Result):
    """A test of every feature, at each percentile where the method has them.

    Attributes:
        column_taus: The percentile of each test of the features. NaN marks the test across them.
    """

    inputs: ScreenInputs
    column_taus: tuple[float, ...]
    ranked_by: Ranking
    _table: pd.DataFrame
    _remarks: tuple[str, ...]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_read"}

    @property
    def title(self) -> str:
        return (
            f"{title_of(self.inputs.method, self.inputs.options)} of {self.n_features:,} features"
        )

    @property
    def n_features(self) -> int:
        return len(self._table) // self._tests

    @property
    def taus(self) -> tuple[float, ...]:
        """The percentiles. A hazard method has none."""
        return tuple(tau for tau in self.column_taus if not np.isnan(tau))

    @property
    def match(self) -> SampleMatch:
        """How the samples of the features were paired with the patients."""
        return self.inputs.match

    @property
    def values(self) -> dict[str, np.ndarray]:
        """The tests' numeric columns, each with a row for each test of the features."""
        numbers = (item for item in self._table.items() if item[1].dtype in _NUMBERS)
        return {str(name): column.to_numpy().reshape(self._tests, -1) for name, column in numbers}

    @property
    def places(self) -> pd.DataFrame:
        """Each feature's gene, chromosome and position, as far as an annotation gave them."""
        return self._table.head(self.n_features).filter(["gene", "chromosome", "position"])

    def table(self) -> pd.DataFrame:
        """One row for each feature, in the matrix's order, for each tau in turn.

        The score test's rows across percentiles come last, with NaN for `tau`.
        """
        return self._table.copy(deep=not _COPIES_ON_WRITE)

    def summary_statistics(self) -> pd.DataFrame:
        """A hazard screen of genotypes, in the GWAS Catalog's columns. `export_gwas` writes it."""
        inputs = self.inputs
        per, interaction = map(inputs.options.get, ("per", "interaction"))
        check_per_allele("effect_allele" in self._table, inputs.method, per, interaction)
        return summary_statistics(self._table)

    def top(self, k: int = 10) -> pd.DataFrame:
        """The rows of the best `k` features for each tau, with their `rank`."""
        best = self._best(k)
        rows = np.concatenate([at * self.n_features + chosen for at, chosen in enumerate(best)])
        table = self._table.take(rows).reset_index(drop=True)
        ranks = np.concatenate([np.arange(1, len(chosen) + 1) for chosen in best])
        table.insert(1 if self.column_taus else 0, "rank", ranks)
        return table

    def markers(self, k: int = 10, *, tau: float | None = None) -> list[str]:
        """The names of the columns that `data` adds, best first, as a formula can write them."""
        labels = self._table["feature"].take(self._chosen(k, tau))
        return column_names(labels.tolist(), self.inputs.patients().columns.tolist())

    def data(self, k: int = 10, *, tau: float | None = None, features: Any = None) -> pd.DataFrame:
        """The patients who were screened, with the features of `top(k)` as their last columns.

        A name that a formula could not write is respelled, as `HLA_DRA` for HLA-DRA. Figures and
        exported tables show the original.

        Args:
            k: How many features to take at each tau.
            tau: Take only this percentile's.
            features: The features again, if the file has moved or a large frame was not pickled.
        """
        hits = self._hits(self._chosen(k, tau), features)
        return hits.beside(self.inputs.patients(), self.markers(k, tau=tau))

    def overlap(self, k: int = 10) -> pd.DataFrame:
        """Which of each tau's best `k` features are `shared` with another tau.

        A column `rank_<tau>` holds the feature's rank there, and is missing outside the best `k`.
        """
        if len(self.taus) < 2:
            raise InputError("An overlap needs a quantile method with two or more taus.")
        columns = {
            f"rank_{tau:g}": pd.Series(np.arange(1, len(best) + 1), index=best, dtype="Int64")
            for tau, best in zip(self.taus, self._best(k), strict=False)
        }
        ranks = pd.DataFrame(columns)
        counts = ranks.notna().sum(axis=1).to_numpy()
        order = np.lexsort((ranks.min(axis=1).to_numpy(np.int64), -counts))
        table = ranks.assign(shared=counts > 1).iloc[order]
        table.insert(0, "feature", self._table["feature"].take(table.index).array)
        return table.reset_index(drop=True)

    def inflation(self, tau: float | None = None) -> float:
        """The genomic inflation factor, which is near 1 if most features have no effect.

        Args:
            tau: The percentile, where there are several. The score test defaults to all of them.
        """
        if tau is None and len(self.taus) == len(self.column_taus) > 1:
            raise InputError(f"Give tau: one of {listing(self.taus, quote=False)}.")
        return inflation_factor(self.values["p_value"][self._columns(tau)[-1]])

    def unmatched(self) -> pd.DataFrame:
        """Every `id` that only one side has, and whether it `lacks` features or an outcome."""
        sides = {"features": self.match.without_features, "outcome": self.match.without_outcome}
        rows = [(label, lacks) for lacks, labels in sides.items() for label in labels]
        return pd.DataFrame(rows, columns=["id", "lacks"])

    def joint_model(
        self,
        k: int = 5,
        *,
        splits: int = 50,
        seed: int = 0,
        features: Any = None,
        executor: Any = None,
    ) -> JointModel:
        """Fit the covariates with each tau's best features, allowing for how these were chosen.

        Args:
            k: How many features enter the model.
            splits: How many times the patients are split, to screen on half and test on the rest.
            seed: For the splits.
            features: The features again, if the file has moved or a large frame was not pickled.
            executor: A Dask client for the further pass over the features.
        """
        top = dict(zip(self.taus or [None], self._best(k), strict=False))
        if not any(map(len, top.values())):
            raise InputError(_NONE_TESTED)
        inputs = self.inputs.reopened(features, executor)
        return joint_model(inputs, self.sample, top, k=k, splits=splits, seed=seed)

    @property
    def plot_kinds(self) -> tuple[str, ...]:
        """The plots that this screen has."""
        return tuple(kind for kind, lack in self._plot_needs().items() if not lack)

    def plot(
        self,
        kind: str | None = None,
        *,
        tau: float | None = None,
        k: int | None = None,
        features: Any = None,
    ) -> "Figure":
        """Draw the whole screen, with a panel for each tau, or draw its best features.

        Args:
            kind: Of the screen, "volcano", "qq", "manhattan", "overlap" or "comparison". Of its
                hits, "curves" by each one's level, their "effects" by percentile, or a "forest" of
                their intervals. By default, the first of `plot_kinds`.
            tau: Draw only this percentile, or only its hits.
            k: How many hits to draw: by default 4, 6 and 10 in those three plots. For an overlap,
                how many of each tau's to count: by default 10.
            features: For plots of the hits, as for `data`.
        """
        from survquant.plots import screening as plots

        needs = self._plot_needs(features)
        kind = kind or (*self.plot_kinds, "qq")[0]
        check_choice("kind", kind, needs)
        if needs[kind]:
            raise InputError(f"The {kind} plot needs {needs[kind]}.")
        if kind in HITS_SHOWN:
            return self._plot_hits(kind, tau, k, features)
        k = 10 if k is None else k
        if kind == "overlap":
            labels = [self._label(at) for at in range(len(self.taus))]
            return plots.overlap(self.overlap(k).iloc[:, 1:-1].notna().set_axis(labels, axis=1), k)
        table, size, columns = self._table, self.n_features, self._columns(tau)
        if kind == "volcano" and len(columns) > len(self.taus) > 1:
            columns.pop()  # the test across taus has no estimate
        panels = {self._label(at): table.iloc[at * size : (at + 1) * size] for at in columns}
        if kind == "qq":
            return plots.qq(
                panels, [inflation_factor(self.values["p_value"][at]) for at in columns]
            )
        if kind == "manhattan":
            return plots.manhattan(panels, _DISCOVERY_RATE, self.feature_title)
        effect = effect_of(self.inputs.method, self.inputs.options)
        if kind == "volcano":
            return plots.volcano(panels, effect, _DISCOVERY_RATE, self.feature_title)
        return plots.comparison(table, effect)

    def _plot_hits(self, kind: str, tau: float | None, k: int | None, features: Any) -> "Figure":
        usual, most = HITS_SHOWN[kind]
        hits = self._hits(
            self._leaders(read_count("k", usual if k is None else k, 1, most), tau), features
        )
        if kind == "forest":
            return hits.plot_forest(self.taus if tau is None else [tau])
        return hits.plot_curves() if kind == "curves" else hits.plot_effects()

    def _chosen(self, k: int, tau: float | None) -> Ints:
        """The positions of every test's best `k` features: each test's best, then its second."""
        best = self._best(read_count("k", k, 1, _MOST_COLUMNS))
        each = [best[at] for at in self._columns(tau)[::-1]]
        ranks = np.concatenate([np.arange(len(one)) for one in each])
        return pd.unique(np.concatenate(each)[np.argsort(ranks, kind="stable")])

    def _leaders(self, k: int, tau: float | None) -> Ints:
        """The positions of just `k` features: the best across taus, or else at any tau."""
        if tau is None and len(self.column_taus) > len(self.taus):
            return self._best(k)[-1]
        if tau is not None or self.ranked_by != "p_value":  # statistics grow with tau
            return self._chosen(k, tau)[:k]
        values = self.values
        return strongest(np.fmin.reduce(values["p_value"]), np.fmax.reduce(values["statistic"]), k)

    def _hits(self, positions: Ints, features: Any) -> Hits:
        """Features once read are kept, since each reading is a pass over the matrix."""
        if not len(positions):
            raise InputError(_NONE_TESTED)
        read = vars(self).get("_read") if features is None else None
        markers = (read or Markers(self.inputs.reopened(features, None))).including(positions)
        vars(self)["_read"] = markers
        titles = [self.feature_title(self._table.iloc[at]) for at in positions]
        titles = [
            f"{title} ({titles[:at].count(title) + 1})" if title in titles[:at] else title
            for at, title in enumerate(titles)
        ]
        alleles = self._table.get("effect_allele")
        counted = None if alleles is None else alleles.take(positions).tolist()
        return Hits(markers, positions, titles, self.naming, self.n_features, counted)

    def feature_title(self, row: Any) -> str:
        """The words for a row of the table: its feature's label, or else its name and any gene."""
        name, gene = row["feature"], row.get("gene")
        if name in (self.sample.labels or {}) and name not in self.inputs.data:
            return self.naming.column(name)
        return name if pd.isna(gene) or gene in ("", name) else f"{name} ({gene})"

    def notes(self) -> list[str]:
        lines = list(self._remarks)
        if repeated := repeated_names(self._table["feature"].iloc[: self.n_features]):
            lines.append(f"Features that share a name are tested separately: {listing(repeated)}.")
        for at, status in enumerate(self._status):
            where = f"{self._label(at)}: " if self.column_taus else ""
            lines += [f"{where}{sentence}" for sentence in self._findings(at)]
            counts = np.bincount(status, minlength=len(Status))
            lines += [
                f"{where}{counts[code]:,} with status {code.label!r}: {MEANINGS[code]}."
                for code in Status
                if code and counts[code]
            ]
        return [*lines, *self.match.notes()]

    def summary_table(self) -> pd.DataFrame:
        table = self.top(10 if len(self.column_taus) < 2 else 5).dropna(axis=1, how="all")
        if "tau" not in table or table["tau"].notna().all():
            return table
        across, table = table["tau"].isna(), table.astype(object)
        table.loc[across, ["tau", "estimate", "std_error"]] = ["all", "", ""]
        return table

    def _summary(self) -> tuple[list[str], pd.DataFrame, list[str]]:
        """IDs are shown to whoever runs the screen, and stay out of `notes`, which reports use."""
        heading, table, notes = super()._summary()
        for lacks, rows in self.unmatched().groupby("lacks", sort=False):
            notes.append(printable(f"IDs with no {lacks}: {listing(rows['id'])}."))
        return heading, table, notes

    def _findings(self, column: int) -> list[str]:
        p_values, rates = self.values["p_value"][column], self.values["q_value"][column]
        tested = np.count_nonzero(~np.isnan(p_values))
        found = np.count_nonzero(rates <= _DISCOVERY_RATE)
        sentence = (
            f"{found:,} of {tested:,} tested features {'passes' if found == 1 else 'pass'} a "
            f"false-discovery rate of {_DISCOVERY_RATE:.0%}. The genomic inflation factor is "
            f"{inflation_factor(p_values):.2f}."
        )
        return [sentence] if tested else []

    def _plot_needs(self, features: Any = None) -> dict[str, str]:
        """What each kind of plot lacks, or nothing."""
        untested = "p-values" if np.isnan(self.values["p_value"]).all() else ""
        placed = {"chromosome", "position"} <= set(self.places)
        is_held = features is not None or self.inputs.source is not None or "_read" in vars(self)
        lost = "" if is_held else "the features again, as features="
        unranked = untested and np.isnan(self.values["statistic"]).all()
        needs = {
            "volcano": untested or ("estimates" if np.isnan(self.values["estimate"]).all() else ""),
            "qq": untested,
            "manhattan": untested or ("" if placed else "an annotation with positions"),
            "overlap": "" if len(self.taus) > 1 else "a quantile method with two or more taus",
            "comparison": "" if "cox_estimate" in self._table else "weighted-cox with compare=True",
        } | dict.fromkeys(HITS_SHOWN, "a feature that could be tested" if unranked else lost)
        if self.inputs.options.get("cause") is not None:
            needs["effects"] = "percentiles, which a screen of one cause does not have"
        return needs

    def _label(self, column: int) -> str:
        if not self.column_taus:
            return ""
        tau = self.column_taus[column]
        return "Across taus" if np.isnan(tau) else f"τ = {tau:g}"

    def _columns(self, tau: float | None) -> list[int]:
        if tau is None:
            return list(range(self._tests))
        if not self.taus:
            raise InputError("A hazard screen has no percentiles. Leave tau out.")
        check_choice("tau", tau, self.taus)
        return [self.taus.index(tau)]

    def _best(self, k: int) -> list[Ints]:
        k = read_count("k", k, 1, _MOST_RANKED)
        columns = self.values | {"status": self._status}
        scores = Scores(**{name: columns[name] for name in SHARED_COLUMNS}, extra={})
        keys = sort_keys(scores, self.ranked_by, len(self.inputs.data))
        return [strongest(*column, k) for column in zip(keys, scores.statistic, strict=True)]

    @property
    def _status(self) -> np.ndarray:
        return self._table["status"].cat.codes.to_numpy().reshape(self._tests, -1)

    @property
    def _tests(self) -> int:
        return max(len(self.column_taus), 1)
