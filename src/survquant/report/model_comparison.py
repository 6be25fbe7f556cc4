"""The table of a paper: the same effects under several models, side by side."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from survquant.data.arguments import as_names
from survquant.data.naming import Labels, Line, Naming, flat_labels
from survquant.errors import InputError, nearest
from survquant.inference.display import printable
from survquant.inference.result import Result
from survquant.regression.reported_effects import ReportedEffects, matching_terms
from survquant.report import typeset
from survquant.report.reader_notes import Setting, for_readers
from survquant.report.typeset import ABSENT, Footnotes, Printed, Row

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_MODELS = 20

# A line of the table, its tau, and each model's row for it: None if the model lacks the term, and
# empty if this is the model's reference level.
_Entry = tuple[Line, float | None, list[Row | None]]


@dataclass(frozen=True, repr=False, eq=False)
class ModelComparison(Result):
    """Several models' effects. `formula` and `sample` are the last model's.

    Attributes:
        same_rows: Whether all the models were fitted to the same rows.
    """

    models: dict[str, ReportedEffects]
    level: float
    same_rows: bool

    @property
    def title(self) -> str:
        first, *others = dict.fromkeys(model.title for model in self.models.values())
        return "Comparison of models" if others else first

    def table(self) -> pd.DataFrame:
        """One row for each model and effect, with the model's `n` and `events`."""
        parts = [
            model.table.assign(model=name, n=model.sample.subjects, events=model.sample.events)
            for name, model in self.models.items()
        ]
        table = pd.concat([part for part in parts if len(part)] or parts, ignore_index=True)
        first = [name for name in ("model", "tau", "term") if name in table]
        last = [name for name in ("n", "events", "note") if name in table]
        return table[[*first, *table.columns.drop(first + last), *last]]

    def printed(self, setting: Setting | None = None) -> Printed:
        """The table as a journal prints it, with a column of estimates for each model."""
        setting = setting or (Setting.AMONG_MODELS if any(self.models) else Setting.ALONE)
        footnotes, models = Footnotes(), list(self.models.values())
        rows = [
            [line.variable, line.level, _percentile(tau), *_cells(found, models, footnotes)]
            for line, tau, found in self._entries()
        ]
        header = ["Variable", "Level", "Percentile"]
        for name, model in self.models.items():
            measure = self._naming(model).measure(model.scale.label)
            measure += f" ({100 * self.level:g}% CI)" * model.has_intervals
            header += [f"{name}: {measure}" if name else measure, "p"]
        if len(models) > 1:
            for heading, counts in self._counts():
                rows.append([heading, "", "", *(cell for n in counts for cell in (n, ""))])
        cells = typeset.without_repeats(pd.DataFrame(rows, columns=header, dtype=object), 2)
        filled = [at == 0 or any(cells.iloc[:, at]) for at in range(len(header))]
        return Printed(
            self.title, cells.loc[:, filled], (*self._about(setting), *footnotes.lines())
        )

    def summary_table(self) -> pd.DataFrame:
        return self.printed().cells

    def notes(self) -> list[str]:
        return list(self.printed().notes)

    def _summary(self) -> tuple[list[str], pd.DataFrame, list[str]]:
        _, table, notes = super()._summary()
        return [printable(self.title)], table, notes

    def plot(self) -> "Figure":
        """A forest plot of each effect under each model."""
        from survquant.plots.forest import plot_forest

        scales = {model.scale for model in self.models.values()}
        if len(scales) > 1:
            raise InputError("These models measure different things, so they cannot share an axis.")
        last = [*self.models.values()][-1]
        rows = [
            {"label": ", ".join(filter(None, [line.words, _percentile(tau, " percentile")]))}
            | {"group": name}
            | dict(zip(("estimate", "lower", "upper"), _values(row, model), strict=True))
            for line, tau, found in self._entries()
            for (name, model), row in zip(self.models.items(), found, strict=True)
            if row
        ]
        measure = self._naming(last).measure(last.scale.label)
        is_ratio = last.scale.ratio is not None
        return plot_forest(pd.DataFrame(rows), xlabel=measure, level=self.level, ratios=is_ratio)

    def _naming(self, model: ReportedEffects) -> Naming:
        return model.naming(self.sample.labels or {})

    def _entries(self) -> Iterator[_Entry]:
        """The rows of all the models, matched by name. A variable's rows stay together."""
        found: dict[str, dict[tuple, tuple[Line, dict[Any, list[Row | None]]]]] = {}
        for at, model in enumerate(self.models.values()):
            rows: dict[str, list[Row]] = {}
            for row in model.table.to_dict("records"):
                rows.setdefault(row["term"], []).append(row)
            for line in model.lines(self.sample.labels or {}):
                lines = found.setdefault(line.variable, {})
                _, by_tau = lines.setdefault((line.name, line.level), (line, {}))
                for row in [{}] if line.is_reference else rows[line.name]:
                    by_tau.setdefault(row.get("tau"), [None] * len(self.models))[at] = row
        for lines in found.values():
            for line, by_tau in lines.values():
                if len(lines) > 1 and not line.level:  # a line in one model, and groups in another
                    line = replace(line, level="per unit")
                for tau in sorted(by_tau, key=lambda tau: tau or 0):
                    yield line, tau, by_tau[tau]

    def _counts(self) -> Iterator[tuple[str, list[str]]]:
        samples = [model.sample for model in self.models.values()]
        for heading, name in (
            ("Participants", "subjects"),
            ("Events", "events"),
            ("Participants, weighted", "weighted_subjects"),
            ("Events, weighted", "weighted_events"),
        ):
            counts = [getattr(sample, name) for sample in samples]
            if any(count is not None for count in counts):
                yield heading, [ABSENT if n is None else typeset.count(n) for n in counts]

    def _about(self, setting: Setting) -> list[str]:
        """What each model is and adjusts for, and what else a reader needs to read the rows."""
        models, alike = list(self.models.values()), defaultdict(list)
        for name, model in self.models.items():
            is_apart = any(other.title != model.title for other in models)
            kind = model.title * (is_apart and setting != Setting.IN_REPORT)
            if words := "; ".join(filter(None, [kind, *self._adjustments(model, bool(name))])):
                alike[words].append(name)
        notes = [
            f"{typeset.joined(names)}: {words}."
            if any(names)
            else f"{words[0].upper()}{words[1:]}."
            for words, names in alike.items()
            if [words] != [name.lower() for name in names]  # as in "Unadjusted: unadjusted."
        ]
        notes += self._cautions(setting)
        if not self.same_rows:
            notes.append(
                "The models were fitted to different rows, so their estimates differ for that "
                "reason too, and not only by adjustment."
            )
        if len({_outcome(model) for model in models}) > 1:
            notes.append("The models have different outcomes.")
        if any(len(term.variables) > 1 for model in models for term in model.terms):
            notes.append(
                "A variable that is also in a product (×) has the effect shown where its partner "
                "is at the reference level, or zero. The product is the change in that effect."
            )
        if any(model.doses for model in models):
            splines = (self._naming(m).column(column) for m in models for column in m.doses)
            notes.append(f"Cubic splines are read at the values shown: {typeset.joined(splines)}.")
        notes += ["CI, confidence interval."] * any(model.has_intervals for model in models)
        return notes if len(models) > 1 else [" ".join(notes)]

    def _cautions(self, setting: Setting) -> list[str]:
        """The models' own notes, each once."""
        owners: dict[str, list[str]] = {}
        for name, model in self.models.items():
            for note in for_readers(model.notes, self._naming(model), setting):
                owners.setdefault(note, []).append(name)
        counts = [typeset.sample_note(self.sample)] * (len(self.models) == 1)
        return counts + [
            note if len(names) == len(self.models) else f"{typeset.joined(names)}: {note}"
            for note, names in owners.items()
        ]

    def _adjustments(self, model: ReportedEffects, is_named: bool) -> Iterator[str]:
        naming, formula = self._naming(model), model.design.formula
        shown = {variable for term in model.terms for variable in term.variables}
        hidden = (name for one in formula.variables if one not in shown for name in one.columns)
        several = len({name for variable in shown for name in variable.columns}) > 1
        if others := ["the other variables shown"] * several + [*map(naming.column, hidden)]:
            yield f"adjusted for {typeset.joined(others)}"
        elif is_named and not formula.strata and model.sample.weighted_subjects is None:
            yield "unadjusted"
        if formula.strata:
            yield f"stratified by {typeset.joined(map(naming.quantity, formula.strata))}"
        if model.sample.weighted_subjects is not None:
            is_alone = is_named and not (others or formula.strata)
            yield f"weighted{', with no other term' * is_alone}"


def compare_models(
    models: Mapping[str, Any],
    *,
    terms: Sequence[str] | str | None = None,
    level: float = 0.95,
    labels: Labels | None = None,
) -> ModelComparison:
    """Set the estimates of several models side by side, with each one's subjects and events.

    Args:
        models: Fitted regressions by their headings, such as `{"Crude": a, "Adjusted": b}`.
        terms: The terms to show, or columns whose terms to show. The rest are listed as
            adjustments. By default, all.
        level: The confidence level.
        labels: Words for columns and values, as for `with_labels`.
    """
    if not isinstance(models, Mapping) or not 0 < len(models) <= MAX_MODELS:
        raise InputError(
            f'compare_models takes 1 to {MAX_MODELS} fits by name, as in {{"Crude": a, '
            '"Adjusted": b}.'
        )
    for name, fit in models.items():
        if not has_effects(fit):
            raise InputError(
                f"{name!r} is a {type(fit).__name__}, which has no coefficients to compare. "
                "Give a regression, such as the result of cox or quantile_regression."
            )
    fits, wanted = list(models.values()), None if terms is None else as_names(terms)
    for term in wanted or ():
        if not any(matching_terms(fit.design, term) for fit in fits):
            known = dict.fromkeys(one.name for fit in fits for one in fit.design.terms)
            raise InputError(f"No model has the term {term!r}. {nearest(term, known)}")
    reported: dict[str, ReportedEffects] = {}
    doses: dict[str, Any] = {}
    words: dict[str, str] = {}
    for name, fit in models.items():
        chosen = [term for term in fit.design.terms if term.variables]
        if wanted is not None:
            chosen = [term for one in wanted for term in matching_terms(fit.design, one)]
        reported[str(name)] = ReportedEffects.of(fit, list(dict.fromkeys(chosen)), level, doses)
        doses |= reported[str(name)].doses
        words |= fit.sample.labels or {}
    sample = replace(fits[-1].sample, labels=words | flat_labels(labels))
    same_rows = all(_share_rows(fits[0], other) for other in fits[1:])
    return ModelComparison(fits[-1].formula, sample, reported, level, same_rows)


def has_effects(fit: Any) -> bool:
    """Whether a result is a model with a coefficient for each column of a design."""
    return hasattr(fit, "design") and (hasattr(fit, "effect_scale") or hasattr(fit, "response"))


def _share_rows(first: Any, second: Any) -> bool:
    """A saved model has no rows to compare, so there the counts must serve."""
    if first.sample.rows_used != second.sample.rows_used:
        return False
    one, other = (getattr(fit, "cohort", None) for fit in (first, second))
    if one is None or other is None:
        return first.sample.events == second.sample.events or (
            first.sample.event_label != second.sample.event_label
        )
    return bool(one.index.isin(other.index).all())


def _outcome(model: ReportedEffects) -> tuple[frozenset[str], str]:
    return frozenset(model.design.formula.outcome.columns), model.sample.event_label  # type: ignore[union-attr]


def _percentile(tau: float | None, noun: str = "") -> str:
    return "" if tau is None else typeset.percentile(tau) + noun


def _values(row: Row, model: ReportedEffects) -> list[float]:
    """A row's estimate and limits, as ratios if the model has them."""
    names = model.scale.ratio_columns or ("estimate", "lower", "upper")
    return [row.get(name, float("nan")) for name in names]


def _cells(
    found: list[Row | None], models: list[ReportedEffects], footnotes: Footnotes
) -> list[str]:
    """Each model's estimate and p-value in one row. Estimates on one scale share their decimals."""
    cells, pairs = [], list(zip(found, models, strict=True))
    for row, model in pairs:
        is_ratio = model.scale.ratio is not None
        if not row:
            cells += ["" if row is None else f"{int(is_ratio)} (reference)", ""]
            continue
        beside = [_values(one, peer) for one, peer in pairs if one and peer.scale == model.scale]
        note = row.get("note", "")
        text = typeset.estimate(_values(row, model), is_ratio, note, beside)
        p_value = typeset.p_value(row["p_value"]) if model.has_intervals else ""
        cells += [text + footnotes.mark(note), p_value]
    return cells
