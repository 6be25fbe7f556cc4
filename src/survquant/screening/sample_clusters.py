"""Clusters samples on their features, then compares the clusters' survival."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from survquant.arrays import Floats, Ints
from survquant.curves.logrank import LogRank, logrank
from survquant.curves.survival import KaplanMeier, kaplan_meier
from survquant.data.arguments import read_count
from survquant.data.cohort import Needs, read_cohort
from survquant.data.columns import Frame, as_frame, series
from survquant.data.double_counting import refuse_several_endpoints
from survquant.data.samples import as_text
from survquant.data.selection import select
from survquant.errors import InputError, check_choice, listing
from survquant.inference.parallel import parallel_map, with_progress
from survquant.inference.result import Result
from survquant.io.features import FeatureSource, Loader, open_features
from survquant.screening.added_terms import unused_name, with_terms

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_NEEDS = Needs("cluster_samples", ("right", "entry"), "groups")
_MOST_SAMPLES = 12_000
_MOST_CLUSTERS = 20
_MOST_VALUES = 50_000_000
_MOST_MISSING = 0.2


@dataclass(frozen=True, repr=False, eq=False)
class Clusters(Result):
    """Groups of similar samples, numbered from the largest, and their survival.

    Attributes:
        ids: The samples' IDs, in the order of `labels` and of the leaves of `tree`.
        tree: SciPy's linkage matrix.
        features: The features that were used, the most variable first.
        curves: The clusters' Kaplan-Meier curves.
        test: Their log-rank test.
    """

    ids: tuple[str, ...]
    labels: Ints
    tree: Floats
    features: tuple[str, ...]
    curves: KaplanMeier
    test: LogRank
    remarks: tuple[str, ...]

    @property
    def title(self) -> str:
        return f"Clusters on {len(self.features):,} features"

    def table(self) -> pd.DataFrame:
        """Each cluster's size, its observed and expected events, and its median survival."""
        table = self.curves.summary_table().rename(columns={"group": "cluster"})
        table.insert(3, "expected", self.test.expected)
        return table

    def assignments(self) -> pd.DataFrame:
        """The `cluster` of each `id`."""
        return pd.DataFrame({"id": self.ids, "cluster": self.labels})

    def notes(self) -> list[str]:
        return [*(f"Log-rank test. {note}" for note in self.test.notes()), *self.remarks]

    def plot(self, kind: str = "dendrogram") -> "Figure":
        """Draw the clusters, in the same colours for both kinds of plot.

        Args:
            kind: "dendrogram", or "curves" for their survival.
        """
        check_choice("kind", kind, ("dendrogram", "curves"))
        if kind == "curves":
            return self.curves.plot()
        from survquant.plots.clusters import plot_dendrogram

        return plot_dendrogram(self.tree, self.labels)


def cluster_samples(
    formula: str,
    data: Frame,
    features: Any,
    *,
    id: str,
    clusters: int = 2,
    most_variable: int = 1_000,
    keep: Collection[str] | None = None,
    linkage: str = "ward",
    distance: str = "euclidean",
    where: str | None = None,
) -> Clusters:
    """Cluster the samples hierarchically, blind to the outcome, and compare their survival.

    Args:
        formula: The outcome, as in `Surv(time, event) ~ 1`.
        data: One row for each patient.
        features: A frame or a file, as for `screen`.
        id: The column of `data` that holds the sample IDs.
        clusters: How many groups to cut the tree into.
        most_variable: Use this many features, those with the largest variance, each standardised.
        keep: Choose only among these features.
        linkage: "ward", "average" or "complete".
        distance: "euclidean", or "correlation" for one minus Pearson's.
        where: A condition that keeps some rows, such as `'PARAMCD == "OS"'`.
    """
    count = read_count("clusters", clusters, 2, _MOST_CLUSTERS)
    check_choice("linkage", linkage, ("ward", "average", "complete"))
    check_choice("distance", distance, ("euclidean", "correlation"))
    selection = select(whole := as_frame(data), where)
    frame = selection.frame
    refuse_several_endpoints(frame, id=id)
    source = open_features(features, series(frame, id), keep=keep)
    match = source.match.after(selection, series(whole, id))
    cohort = read_cohort(formula, frame.iloc[match.rows], _NEEDS)
    if cohort.design.formula.terms:
        raise InputError("The clusters are the groups that are compared. Write ~ 1.")
    if not count <= len(cohort.rows) <= _MOST_SAMPLES:
        raise InputError(
            f"{count} clusters need from {count} to {_MOST_SAMPLES:,} samples, "
            f"not {len(cohort.rows):,}."
        )
    wanted = read_count("most_variable", most_variable, 1, _MOST_VALUES // len(cohort.rows))
    ids = as_text(series(frame, id).iloc[match.rows]).to_numpy(zero_copy_only=False)
    by_id = cohort.rows[np.argsort(ids[cohort.rows])]  # so that row order cannot break a tie
    names, values = _most_variable(source, by_id, wanted)
    tree = _grow(_profiles(values, ids[by_id], distance), linkage, distance)
    labels = _cut(tree, count)
    column = unused_name("cluster", frame.columns)
    grouped = (
        with_terms(formula, [column]),
        frame.iloc[match.rows[by_id]].assign(**{column: labels}),
    )
    chosen = ["If the outcome helped to choose these features, the p-value is too small."]
    return Clusters(
        formula=formula,
        sample=cohort.sample.after(selection),
        ids=tuple(ids[by_id]),
        labels=labels,
        tree=tree,
        features=tuple(names),
        curves=kaplan_meier(*grouped),
        test=logrank(*grouped),
        remarks=(*match.notes(), *(chosen if keep is not None else [])),
    )


def _most_variable(source: FeatureSource, samples: Ints, count: int) -> tuple[list[str], Floats]:
    """The names and values of the features that vary most, read one chunk at a time."""
    names, variances, values = np.empty(0, object), np.empty(0), np.empty((0, len(samples)))
    chunks = parallel_map(partial(_chunk_leaders, samples, count), source.chunks())
    for more_names, more_variances, more in with_progress(chunks, "Reading features", None):
        new = more_variances > (variances[-1] if len(variances) == count else 0)
        variances = np.append(variances, more_variances[new])
        best = np.argsort(-variances, kind="stable")[:count]
        names, values = (
            np.append(names, more_names[new])[best],
            np.vstack([values, more[new]])[best],
        )
        variances = variances[best]
    if not len(names):
        raise InputError(
            f"No feature varies and has values for {1 - _MOST_MISSING:.0%} of the samples. "
            "Check the features, and keep."
        )
    return list(names), values


def _chunk_leaders(samples: Ints, count: int, load: Loader) -> tuple[np.ndarray, Floats, Floats]:
    names, values = load()
    values = values[:, samples].astype(np.float64, copy=False)
    with np.errstate(invalid="ignore", over="ignore"):
        variances = (values - values[:, :1]).var(axis=1)  # exactly zero for a constant
        gapped = np.flatnonzero(np.isnan(variances))
        gapped = gapped[np.isnan(values[gapped]).mean(axis=1) <= _MOST_MISSING]
        rows = values[gapped]
        variances[gapped] = np.nanvar(rows - np.fmin.reduce(rows, axis=1, keepdims=True), axis=1)
    usable = np.flatnonzero(np.isfinite(variances))
    best = usable[np.argsort(-variances[usable], kind="stable")[:count]]
    return names.take(best).to_numpy(zero_copy_only=False), variances[best], values[best]


def _profiles(values: Floats, ids: np.ndarray, distance: str) -> Floats:
    """Samples by standardised features, with a missing value at its feature's mean."""
    scores = values.T - np.nanmean(values, axis=1)
    scores = np.nan_to_num(scores / np.nanstd(values, axis=1))
    if (empty := np.isnan(values).all(axis=0)).any():
        raise InputError(f"The samples {listing(ids[empty])} have no values. Remove them.")
    if distance == "correlation":
        scores -= scores.mean(axis=1, keepdims=True)
        lengths = np.linalg.norm(scores, axis=1, keepdims=True)
        if (flat := lengths[:, 0] < 1e-9).any():
            raise InputError(
                f"The samples {listing(ids[flat])} do not vary over the features, so they have no "
                'correlation. Use more features, or distance="euclidean".'
            )
        scores /= lengths * np.sqrt(2)  # squared distances are now one minus the correlation
    return np.ascontiguousarray(scores)


def _grow(profiles: Floats, linkage: str, distance: str) -> Floats:
    from scipy.cluster import hierarchy
    from scipy.spatial.distance import pdist

    # Ward's method squares the distances itself.
    squared = distance == "correlation" and linkage != "ward"
    return hierarchy.linkage(pdist(profiles, "sqeuclidean" if squared else "euclidean"), linkage)


def _cut(tree: Floats, count: int) -> Ints:
    """Each sample's cluster, numbered from 1 for the largest."""
    from scipy.cluster import hierarchy

    found = hierarchy.fcluster(tree, count, "maxclust")
    _, first, codes, sizes = np.unique(found, True, True, True)
    if len(sizes) < count:
        raise InputError(
            f"Equal distances leave no way to cut the tree into {count} clusters. Ask for "
            "another number, or use more features."
        )
    return np.argsort(np.lexsort((first, -sizes)))[codes] + 1
