"""The public call for multiple imputation."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from survquant.arrays import Ints
from survquant.data.arguments import as_names, read_count
from survquant.data.cohort import complete_rows, read_weights
from survquant.data.columns import Frame, as_frame, as_written, is_missing, read_labels
from survquant.data.double_counting import refuse_several_endpoints, split_subjects
from survquant.data.estimated_weights import EstimatedWeights
from survquant.data.expressions import Scope
from survquant.data.formula import parse_formula
from survquant.data.missing_codes import checked_columns, mark_checked, refuse_unknown_labels
from survquant.data.naming import labels_of
from survquant.data.outcome import OutcomeTerms, outcome_terms
from survquant.data.selection import select
from survquant.data.who_was_analysed import Sample
from survquant.errors import InputError
from survquant.imputation.imputations import Imputations
from survquant.imputation.outcome_predictors import FollowUp
from survquant.imputation.planning import Study, with_own_columns
from survquant.imputation.terms import auxiliary_terms, needed_columns
from survquant.inference.parallel import parallel_map, with_progress
from survquant.inference.resampling import read_seed

MAX_IMPUTATIONS = 1_000
_ROWS_FOR_THREADS = 4_000


def impute(
    formula: str,
    data: Frame,
    imputations: int = 20,
    *,
    auxiliary: str | Sequence[str] | None = None,
    seed: int = 0,
    where: str | None = None,
    sampling_weights: str | None = None,
    id: str | None = None,
    cluster: str | None = None,
) -> Imputations:
    """Fill the gaps in a formula's covariates several times, by chained equations.

    A regression or `kaplan_meier` takes the result in place of its data, and pools its fits.

    Args:
        formula: That of the largest model to be fitted. Its outcome is never imputed.
        data: A pandas, Polars or Arrow table.
        imputations: How many completed tables to make.
        auxiliary: Further columns, or terms such as `"log(crp)"`, that say something about the
            missing values or about why they are missing. Their own gaps are filled too.
        seed: The same seed gives the same values, in any row order and on any number of threads.
        where: A condition that keeps some rows, such as `'PARAMCD == "OS"'`.
        sampling_weights: The column of inverse probabilities of selection.
        id: The column of subjects, if they may have several rows. Each gets one value.
        cluster: The column of groups of related rows, such as centres.
    """
    if isinstance(sampling_weights, EstimatedWeights):
        raise InputError("Impute without the weights, and give the result to propensity_weights.")
    count, seed = read_count("imputations", imputations, 2, MAX_IMPUTATIONS), read_seed(seed)
    parsed, selection = parse_formula(formula), select(as_frame(data), where)
    outcome, whole = outcome_terms(parsed.outcome), selection.frame.copy()
    assert parsed.outcome is not None
    options = {"sampling_weights": sampling_weights, "id": id}
    options["cluster"] = parsed.frailty if cluster is None else cluster
    named = {option: name for option, name in options.items() if name is not None}
    extra = auxiliary_terms(as_names(() if auxiliary is None else auxiliary), whole)
    extra = [part for part in extra if not set(part.columns) <= set(parsed.outcome.columns)]
    variables = [*parsed.variables, *parsed.strata, *parsed.offsets, *extra]
    modelled = tuple(
        dict.fromkeys(n for part in (parsed.outcome, *variables) for n in part.columns)
    )
    whole = as_written(whole, [*modelled, *named.values()])
    rows = _rows_to_fill(whole, outcome, named)

    frame = whole.iloc[rows]
    scope = Scope(frame, frame.index)
    if outcome.kind != "entry" or id is None:
        refuse_several_endpoints(frame, modelled, id=id, cluster=named.get("cluster"))
    needed = dict.fromkeys(name for part in variables for name in needed_columns(part.tree))
    missing = {name: int(is_missing(scope.column(name)).sum()) for name in needed}
    if empty := [name for name, gaps in missing.items() if gaps == len(rows)]:
        raise InputError(f"{empty[0]!r} has no value to impute the others from. Leave it out.")
    by_gaps = sorted(needed.keys() - parsed.outcome.columns, key=lambda name: (missing[name], name))
    incomplete = [name for name in by_gaps if missing[name]]
    for part in variables:
        scope.values(part)
    scope.check_measurements([*parsed.variables, *extra])
    refuse_unknown_labels(frame, parsed.variables)
    # The copies of a real value must not make it look like a code for "unknown" to the fits.
    mark_checked(whole, [*checked_columns(whole), *incomplete])

    variables, follow_up = with_own_columns(variables, scope), FollowUp.read(outcome, scope)
    if incomplete and id is None:
        _refuse_split_subjects(whole, rows, follow_up, named.get("cluster"))
    study = Study(frame, follow_up, parsed, variables, incomplete, named)
    order = study.order(modelled)
    equations = replace(study, frame=frame.iloc[order], follow_up=follow_up[order]).equations()
    chains = parallel_map(
        lambda at: equations.run(np.random.default_rng([seed, at])),
        range(count),
        is_short=len(rows) < _ROWS_FOR_THREADS,
    )
    drawn, places = list(with_progress(chains, "Imputing", count)), rows[order]
    return Imputations(
        selection=replace(selection, frame=whole),
        imputations=count,
        gaps={target.name: places[target.gaps] for target in equations.targets},
        donors={name: places[np.array([one[name] for one in drawn])] for name in incomplete},
        modelled=modelled,
        named=named,
        formula=formula,
        sample=_sample(whole, rows, id, modelled).after(selection),
        rows=rows,
        factors=tuple(target.name for target in equations.targets if target.is_factor),
        covariates=tuple(name for name in needed if name not in parsed.outcome.columns),
        options={"auxiliary": auxiliary, "seed": seed},
    )


def _sample(frame: pd.DataFrame, rows: Ints, id: str | None, columns: Sequence[str]) -> Sample:
    subjects = len(rows) if id is None else len(read_labels(frame, id)[rows].trimmed().levels)
    sample = Sample(len(rows), len(frame) - len(rows), subjects, 0, "", {})
    return replace(sample, labels=labels_of(frame, columns) or None)


def _refuse_split_subjects(
    frame: pd.DataFrame, rows: Ints, follow_up: FollowUp, cluster: str | None
) -> None:
    """Subjects who are given as the clusters already get one value of what never changes."""
    name = split_subjects(frame, rows, follow_up.entry, follow_up.time, cluster)
    if name not in (None, cluster):
        raise InputError(
            f"Values of {name!r} have several rows, each of which would get its own draw. Give "
            f"impute id={name!r}."
        )


def _rows_to_fill(frame: pd.DataFrame, outcome: OutcomeTerms, named: dict[str, str]) -> Ints:
    """The rows that a model could use if their covariates were known."""
    scope = Scope(frame, frame.index)
    gaps = outcome.missing(scope)
    gaps |= {name: is_missing(read_labels(frame, name)) for name in named.values()}
    faults = {f"{label} missing": rows for label, rows in gaps.items()}
    if (weights := read_weights(scope, None, named.get("sampling_weights"))) is not None:
        faults["a weight of zero"] = weights == 0
    return complete_rows(faults, len(frame))[0]
