"""The public call for penalised models: reads the cohort and its features, tunes and fits."""

import functools
from collections.abc import Collection, Mapping
from dataclasses import replace
from numbers import Real
from typing import Any, cast

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from survquant.arrays import Floats
from survquant.data.arguments import as_names, read_count, read_taus
from survquant.data.columns import Frame
from survquant.data.imputed import Imputed
from survquant.errors import InputError, check_choice, listing
from survquant.inference.recipe import Call, model_call
from survquant.inference.resampling import read_seed
from survquant.kernels.blas import single_blas_thread
from survquant.penalised_models.families import QuantileFamily
from survquant.penalised_models.kept_markers import Markers
from survquant.penalised_models.path import MOST_MARKERS, Path, Stage
from survquant.penalised_models.penalised_cox import PenalisedCox
from survquant.penalised_models.penalised_fit import PenalisedFit
from survquant.penalised_models.penalised_quantile import PenalisedQuantile
from survquant.penalised_models.store import ByKind, read_preparations
from survquant.penalised_models.training import Training, read_training
from survquant.penalised_models.tuning import tune

_MOST_FOLDS = 100


def _with_features(call: Call) -> Call:
    """Let the features come third, where `model_call` takes only options by name."""

    @functools.wraps(call)
    def fit(formula: str, data: Any, features: Any, **options: Any) -> Any:
        if isinstance(data, Imputed):
            raise InputError(
                "Each imputation would choose other markers, so penalised models cannot be pooled. "
                "Give one table. Gaps in the features need no imputing."
            )
        return call(formula, data, features=features, **options)

    return cast(Call, fit)


@single_blas_thread()
@_with_features
@model_call
def penalised(
    formula: str,
    data: Frame,
    features: Any,
    *,
    id: str,
    model: str = "cox",
    taus: ArrayLike | None = None,
    l1_ratio: float = 0.5,
    penalty: float | Mapping[str, float] | None = None,
    folds: int = 10,
    seed: int = 0,
    keep: Collection[str] | None = None,
    transform: ByKind = None,
    layer: ByKind = None,
    where: str | None = None,
    frequency_weights: str | None = None,
    sampling_weights: str | None = None,
    cluster: str | None = None,
) -> PenalisedFit:
    """Fit a prognostic model to many markers, by the lasso or the elastic net.

    Args:
        formula: The outcome and the clinical terms, which are not penalised.
        data: The patients.
        features: Anything that `screen` reads, or a dict of such matrices by kind.
        id: The column of `data` that holds the sample IDs.
        model: "cox", or "quantile" for percentiles of survival.
        taus: The percentiles of a quantile model. By default, evenly spaced ones within reach.
        l1_ratio: The lasso's share of the penalty, above 0 and up to 1. The rest is ridge.
        penalty: A number, or a dict of them by kind. By default, it is tuned.
        folds: How many folds the tuning has.
        seed: For the folds. The same seed gives the same model, on any number of threads.
        keep: Choose only among these features, such as those that another cohort also has.
        transform: As for `screen`, or a dict of them by kind. Predictions take it of `features`.
        layer: The layer of an AnnData, or a dict of them by kind.
        where: A condition that keeps some rows, such as `'PARAMCD == "OS"'`.
        frequency_weights: A column that counts the patients whom each row stands for.
        sampling_weights: A column of inverse sampling probabilities.
        cluster: A column that marks related patients, who are held out together.
    """
    check_choice("model", model, ("cox", "quantile"))
    if model == "cox" and taus is not None:
        raise InputError('A Cox model has no taus. Leave them out, or give model="quantile".')
    if not isinstance(l1_ratio, Real) or not 0 < l1_ratio <= 1:
        raise InputError(f"l1_ratio must be above 0 and at most 1, the lasso, not {l1_ratio!r}.")
    folds, seed = read_count("folds", folds, 2, _MOST_FOLDS), read_seed(seed)
    units = {"frequency_weights": frequency_weights, "sampling_weights": sampling_weights}
    training = read_training(
        *(formula, data, features),
        model=model,
        taus=None if taus is None else read_taus(taus),
        l1_ratio=float(l1_ratio),
        keep=keep,
        preparations=read_preparations(features, transform, layer),
        where=where,
        units=units | {"id": id, "cluster": cluster},
    )
    whole, kinds, curve = training.path(), list(training.store.names), None
    remarks = []
    for at, kind in enumerate(kinds):
        none = f"No feature{f' of the kind {kind!r}' * (len(kinds) > 1)}"
        if keep is not None and not len(training.store.names[kind]):
            raise InputError(f"{none} is named in keep=, which has {listing(as_names(keep))}.")
        if not whole.view.inverses[training.store.kinds == at].any():
            raise InputError(
                f"{none} varies among these patients. Check the matrix"
                f"{' and keep=' * (keep is not None)}."
            )
    if penalty is None:
        folds = min(folds, len(training.deck.copies))
        tuned = tune(training, whole, folds, seed)
        penalties, factors, curve = tuned.penalties, tuned.factors, tuned.curve
        remarks.append(f"Tuned by {folds}-fold cross-validation (seed {seed}).")
        if len(penalties) > 1 and not tuned.is_clear:
            remarks.append("It shows no clear gain from the markers, so they may be noise.")
    else:
        chosen = _read_penalty(penalty, kinds)
        factors = chosen / chosen[0]
        penalties = whole.down_to(chosen[0], factors, training.family.stages)
    stages = list(whole.follow(penalties, factors, finish=True))
    if len(stages) < len(penalties):
        least = stages[-1].penalty if stages else whole.largest(factors)
        if curve is None or not stages:
            raise InputError(
                f"Below a penalty of {least:.3g} the model keeps over {MOST_MARKERS:,} markers, or "
                "fits these patients so closely that it does not converge. Use a larger penalty."
            )
        remarks.append("Tuning chose a smaller penalty, at which the model was too large to fit.")
    sizes = dict(zip(kinds, map(float, stages[-1].penalty * factors), strict=True))
    return _result(training, whole, stages, penalties=sizes, _tuning=curve, _remarks=tuple(remarks))


def _read_penalty(penalty: Any, kinds: list[str]) -> Floats:
    if isinstance(penalty, Mapping) and set(penalty) != set(kinds):
        raise InputError(f"Give a penalty for each kind of features: {listing(kinds)}.")
    sizes = [penalty[kind] if isinstance(penalty, Mapping) else penalty for kind in kinds]
    if not all(isinstance(size, Real) and 0 < float(size) < np.inf for size in sizes):
        raise InputError(
            f"penalty must be a positive number, not {penalty!r:.80}. Leave it out to tune it. "
            "For no penalty, put the markers in the formula of cox or quantile_regression."
        )
    return np.array(sizes, dtype=np.float64)


def _result(training: Training, whole: Path, stages: list[Stage], **fields: Any) -> PenalisedFit:
    family, cohort, last = training.family, training.family.cohort, stages[-1]
    ever = np.unique(np.concatenate([stage.features for stage in stages]))
    seen = training.markers(whole.view, ever)
    strongest = np.argsort(-np.abs(last.effects[family.reported]).max(axis=0), kind="stable")
    features = last.features[strongest]
    markers = seen[np.searchsorted(ever, features)]
    effects = family.scale * last.effects[:, strongest] / markers.deviations
    terms, gaps = family.terms_in_units(last), family.undetermined(last)
    if cohort.design.intercept:
        terms[:, 0] -= effects @ markers.means
    values = training.values(features)
    common = PenalisedFit.fields_of(cohort)
    fields |= common | {
        "design": markers.beside(cohort.design),
        "means": np.append(common["means"], markers.means),
        "l1_ratio": training.l1_ratio,
        "_clinical": cohort.design,
        "_markers": replace(markers, preparations=training.store.preparations_for(markers.names)),
        "_planes": np.hstack([terms, effects]),
        "_shown": np.hstack([np.where(gaps == 0, terms, gaps), effects])[family.reported],
        "_path": _tabulate_path(training, stages, ever, seen),
        "_penalties_followed": np.array([stage.penalty for stage in stages]),
        "_values": np.where(np.isnan(values), markers.means, values),
        "_store": training.store,
    }
    if isinstance(family, QuantileFamily):
        later, shifts = family.tail(last)
        tail = fields["_planes"][-1] + np.outer(shifts, np.arange(len(fields["means"])) == 0)
        fields["_planes"] = np.vstack([fields["_planes"], tail])
        return PenalisedQuantile(**fields, taus=family.taus, _grid=np.append(family.grid, later))
    return PenalisedCox(**fields)


def _tabulate_path(
    training: Training, stages: list[Stage], features: np.ndarray, markers: Markers
) -> pd.DataFrame:
    family, parts = training.family, []
    for stage in stages:
        effects = family.scale * stage.effects[family.reported]
        steps, kept = np.nonzero(effects)
        parts.append(
            (np.full(len(kept), stage.penalty), steps, stage.features[kept], effects[steps, kept])
        )
    penalty, steps, kept, per_sd = map(np.concatenate, zip(*parts, strict=True))
    at = np.searchsorted(features, kept)
    taus = {"tau": family.taus[steps]} if isinstance(family, QuantileFamily) else {}
    labels = {"term": pd.Index(markers.terms).take(at), "kind": pd.Index(markers.kinds).take(at)}
    sizes = {"estimate": per_sd / markers.deviations[at], "per_sd": per_sd}
    return pd.DataFrame({"penalty": penalty, **taus, **labels, **sizes})
