"""Checks a request against the data, and finds its rows, groups, cause and unit."""

import ast
from dataclasses import replace
from itertools import chain

import numpy as np
import pandas as pd

from survquant.data.adam import stated_units
from survquant.data.columns import Factor, series
from survquant.data.design_size import check_size
from survquant.data.expressions import Scope
from survquant.data.formula import Expression, Formula, parse_formula
from survquant.data.missing_codes import refuse_unknown_labels
from survquant.data.outcome import outcome_terms
from survquant.errors import InputError
from survquant.imputation.terms import auxiliary_terms
from survquant.io.files.opening import local_path
from survquant.report.exposure import Exposure, check_models
from survquant.report.model_formulas import group_formula, outcome_text
from survquant.report.request import Request
from survquant.report.script import LIBRARY, Script, Step
from survquant.report.source import Loaded, unit_in
from survquant.report.study_kind import TIME_COLUMNS, Study, unlogged
from survquant.trials.formulas import join, read_variable
from survquant.trials.participants import Participants

MOST_GROUPS = 12
# A report's peak memory: copies of the design matrix, and the diagnostics' numbers for each row.
_COPIES_OF_DESIGN, _NUMBERS_FOR_A_ROW = 9, 150


def plan(request: Request, source: Loaded, script: Script) -> Study:
    """Check a request against the data. What is wrong here stops the whole report."""
    formula, frame = parse_formula(request.formula), source.frame
    outcome = outcome_terms(formula.outcome)
    if outcome.kind == "entry" and request.subjects["id"] is None:
        raise InputError(
            "With Surv(start, stop, event), several rows may be one subject's. Name the column "
            "that identifies the subject with id=."
        )
    if request.features is not None and request.subjects["id"] is None:
        raise InputError("Features are matched to patients by ID. Name its column with id=.")
    for path in chain.from_iterable(request.files().values()):
        local_path(path)
    group = None if request.group is None else read_variable("group=", request.group, frame)
    exposure = None
    if request.exposure is not None:
        exposure = Exposure.named(request.exposure, formula, frame.columns.tolist())
    check_models(request.models or {}, formula)
    _check_options(request, formula)
    extra = [*(group.columns if group else ())]
    extra += [name for model in (request.models or {}).values() for name in model.columns]
    for column in [*request.baseline, *filter(None, [request.received]), *extra]:
        series(frame, column)
    script.comment("The data, and the rows that have everything that the formula needs")
    if source.path is None:
        script.lines.append("# Set `data` to the table that was analysed before running this.")
    data = source.step if source.path is None else script.keep("data", source.step)
    if request.labels:
        data = script.keep("data", LIBRARY.call("with_labels", data, request.labels))
    extra = [name for name in dict.fromkeys(extra) if name not in formula.columns]
    people = script.keep("people", _participants(request, data, extra))
    design, count = people.value.cohort.design, people.value.sample.rows_used
    copies = _COPIES_OF_DESIGN + _NUMBERS_FOR_A_ROW / max(len(design.names), 1)
    check_size(design.terms, design.levels, count, copies, takes_strata=True)
    rows = script.keep("cohort", people.get("data"))
    if exposure is None or group is not None:
        group, groups = _find_groups(people.value, group)
    else:
        group, groups = _groups_of_exposure(people.value, exposure, request)
    if exposure is None and formula.terms:
        exposure = Exposure(
            (group,) if group and group in formula.variables else formula.terms[0][:1]
        )
    if exposure is None and request.models:
        raise InputError("models= compares an effect, and the formula has no term. Add one.")
    cause = None if request.cause is None else people.value.cohort.outcome.find_cause(request.cause)
    unit = _find_unit(request.unit, unlogged(outcome.times[-1]), source, people.value.data)
    study = Study(request, source, people, rows, exposure, group, groups, cause, unit)
    _check_trial(study)
    if request.weighting:
        _check_weighting(study)
    return _with_imputations(study, script, data, extra) if request.imputations else study


def _check_options(request: Request, formula: Formula) -> None:
    """Refuse options that do not go together."""
    subjects = request.subjects
    if formula.frailty is not None and request.features is not None:
        raise InputError(
            "A screen takes patients as independent. Leave out the frailty or features=."
        )
    if request.weighting and (subjects["frequency_weights"] or subjects["sampling_weights"]):
        raise InputError('adjust="weights" does not go with a column of weights. Leave one out.')
    if request.imputations and subjects["frequency_weights"]:
        raise InputError(
            "Each subject needs a draw of their own, so imputations= does not go with "
            "frequency_weights=. Give a row for each subject."
        )


def _check_weighting(study: Study) -> None:
    main = [one for one in study.comparisons if study.is_main(one.term)]
    if study.is_in_interaction([study.formula]):
        raise InputError(
            'adjust="weights" gives one effect for a whole population, and the exposure is in an '
            "interaction. Remove that, and use subgroups= to see how the effect varies."
        )
    if not main or any(one.kind != "groups" or one.caveat for one in main):
        raise InputError(
            'adjust="weights" compares groups. Name a factor or a column with two values as '
            "exposure=, or group a measurement in the formula with cut()."
        )
    if not study.confounders:
        raise InputError(
            'adjust="weights" balances the formula\'s other terms, and it has none. Add the '
            "confounders to it."
        )


def _with_imputations(study: Study, script: Script, data: Step, required: list[str]) -> Study:
    """The study with its imputations, unless no row was dropped that they could restore."""
    request = study.request
    auxiliary_terms(request.auxiliary, data.value)  # A wrong name is an error in any case.
    if not study.imputable_columns:
        refuse_unknown_labels(study.participants.data, study.formula.variables)
        return study
    index = data.value.index
    if not (index.name == "line" or index.equals(pd.RangeIndex(len(index)))):
        # An index may hold patients' IDs, which an error would put on the page.
        data = data.call("reset_index", drop=True)
    # The models that are set beside the main one are fitted to the imputations too.
    compared = [name for model in (request.models or {}).values() for name in model.columns]
    further = [name for name in required if name in (*study.imputable_columns, *compared)]
    options = {name: to for name, to in request.subjects.items() if name != "frequency_weights"}
    step = LIBRARY.call(
        "impute",
        request.formula,
        data,
        request.imputations,
        auxiliary=list(dict.fromkeys([*request.auxiliary, *further])) or None,
        seed=request.seed,
        where=request.where,
        **options,
    )
    if not step.value.gaps:
        return study
    imputed = script.keep("imputed", step.with_incomplete_rows())
    no_terms = replace(request, formula=join(outcome_text(study, "each", logged=True), []))
    rows = _participants(no_terms, data, [study.frailty] if study.frailty else []).get("data")
    recorded = script.keep("recorded", rows.with_incomplete_rows(), noted=False)
    return replace(study, imputed=imputed, recorded=recorded)


def _check_trial(study: Study) -> None:
    """The user asked for these analyses, so a fault in their input stops the report."""
    request = study.request
    needs_arms = request.received is not None or request.subgroups or request.trend
    if needs_arms and (study.group is None or not study.is_follow_up):
        raise InputError(
            "Analysis sets, subgroups and trends compare arms on a right-censored outcome. Write "
            'the formula as "Surv(time, event) ~ arm", or name the arms with group=.'
        )
    if request.trend:
        if study.cause is not None or study.participants.repeated_events:
            raise InputError(
                "A report tests for a trend only with one kind of event, at most once."
            )
        study.fit("logrank", group_formula(study), trend=request.trend)  # which checks the order
    if request.periods:
        if not (study.is_follow_up and study.formula.terms):
            raise InputError("periods= needs a right-censored outcome and a term to compare.")
        times = study.event_times
        if not (
            len(times) and times.min() <= request.periods[0] <= request.periods[-1] < times.max()
        ):
            span = f", from {times.min():g} to before {times.max():g}" if len(times) else ""
            raise InputError(f"periods= must lie within follow-up, among the events{span}.")


def _participants(request: Request, data: Step, required: list[str]) -> Step:
    options = {"censored": None if request.cause is None else request.censored, **request.subjects}
    try:
        return LIBRARY.call(
            "participants",
            request.formula,
            data,
            where=request.where,
            required=required or None,
            **options,
        )
    except InputError as error:
        advice = "name the event of interest with cause="
        message = str(error).replace("use cumulative_incidence or fine_gray", advice)
        raise InputError(message.replace("participants takes", "A report takes")) from None


def _find_groups(
    people: Participants, chosen: Expression | None
) -> tuple[Expression | None, Factor | None]:
    """The chosen variable, or else the formula's first factor or variable with two values.

    If a term of the formula marks the same groups as the chosen variable, that term stands for it.
    The curves then have the models' reference group, and no comparison is made twice.
    """
    scope = people.scope()
    factors = (
        (variable, groups)
        for variable in people.cohort.design.formula.variables
        if (groups := _own_groups(variable, scope)) is not None
    )
    if chosen is None:
        return next(factors, (None, None))
    if (wanted := _groups_of(chosen, scope)) is None:
        raise InputError(
            f"A report compares from 2 to {MOST_GROUPS} groups, which {chosen.label!r} does not "
            "mark. Group a measurement with cut() or quantile_groups()."
        )
    same = (pair for pair in factors if _are_same_groups(pair[1], wanted))
    return next(same, (chosen, wanted))


def _groups_of_exposure(
    people: Participants, exposure: Exposure, request: Request
) -> tuple[Expression | None, Factor | None]:
    """The exposure's own groups, or bands of a measurement. Bands cannot serve as arms."""
    scope, variable = people.scope(), exposure.variables[0]
    if (groups := _own_groups(variable, scope)) is not None:
        return variable, groups
    if request.received or request.subgroups or (bands := exposure.bands(people)) is None:
        return None, None
    groups = _groups_of(bands, scope)
    return None if groups is None else bands, groups


def _own_groups(variable: Expression, scope: Scope) -> Factor | None:
    """The groups of a factor or of a number with two values. Other numbers are measurements."""
    if (groups := _groups_of(variable, scope)) is None:
        return None
    return groups if len(groups.levels) == 2 or isinstance(scope.values(variable), Factor) else None


def _groups_of(variable: Expression, scope: Scope) -> Factor | None:
    values = scope.values(variable)
    if not isinstance(values, Factor) and values.ndim > 1:
        return None
    groups = scope.labels(variable).trimmed()
    return groups if 1 < len(groups.levels) <= MOST_GROUPS else None


def _are_same_groups(one: Factor, other: Factor) -> bool:
    """Whether two factors put the same rows together, under whatever labels and in any order."""
    pairs = np.unique(one.codes * (MOST_GROUPS + 1) + other.codes)
    return len(pairs) == len(one.levels) == len(other.levels)


def _find_unit(
    given: str | None, time: Expression, source: Loaded, rows: pd.DataFrame
) -> str | None:
    known = None
    if isinstance(time.tree, ast.Name):
        known = source.unit if time.label in TIME_COLUMNS and source.unit else unit_in(time.label)
        known = known or next(filter(None, map(unit_in, stated_units(rows, time.label))), None)
    if given and known and unit_in(given) and unit_in(given) != known:
        raise InputError(
            f"{time.label!r} is in {known}, and unit= only names the unit. To work in {given}, "
            "convert it in the formula, as in Surv(time / 365.25, event) for days to years."
        )
    return given or known
