"""A model's effects as a paper reports them, from whatever answers the questions of a regression.

They differ from its coefficients in three ways. There is no intercept or scale. An effect that
changes with time is given for each period. A spline, whose coefficients mean nothing one by one, is
read at its knots.
"""

import ast
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from survquant.arrays import Floats
from survquant.data.design import Design, Term, short_label
from survquant.data.expressions import Scope
from survquant.data.naming import Line, Naming, period
from survquant.data.who_was_analysed import Sample
from survquant.regression.scale import Scale


@dataclass(frozen=True, eq=False)
class ReportedEffects:
    """The effects of some terms of one model, with no patient's row.

    Attributes:
        terms: The terms that are reported.
        doses: For each column that has a spline, the values at which it is read.
        table: A tidy table, in which a spline's rows are named like `age=60`.
    """

    title: str
    scale: Scale
    sample: Sample
    design: Design
    terms: tuple[Term, ...]
    doses: dict[str, Floats]
    table: pd.DataFrame
    notes: tuple[str, ...]

    @classmethod
    def of(
        cls, fit: Any, terms: Sequence[Term], level: float, doses: Mapping[str, Floats]
    ) -> "ReportedEffects":
        """`doses` are those already chosen for another model, so that the two share their rows."""
        design, chosen = fit.design, {}
        table = _coefficients(fit, level)
        owners = table["term"].map(lambda name: _coefficient_of(name, design))
        parts = [table[:0]]
        for term in terms:
            if (column := _spline_column(term)) and hasattr(fit, "contrast"):
                chosen[column] = doses[column] if column in doses else _knots(term, design)
                parts += _at_doses(fit, term, column, chosen[column], level)
            else:
                parts += [table[owners == design.names[at]] for at in term.columns]
        scale = getattr(fit, "effect_scale", None) or Scale(f"Difference in {fit.response}")
        rows = pd.concat(parts[1:] or parts, ignore_index=True)
        return cls(
            fit.title, scale, fit.sample, design, tuple(terms), chosen, rows, tuple(fit.notes())
        )

    def lines(self, labels: Mapping[str, str]) -> Iterator[Line]:
        """The words for each name in the table, and for the reference levels."""
        naming, names = self.naming(labels), list(dict.fromkeys(self.table["term"]))
        timed: dict[str, list[str]] = {}
        for name in names:
            timed.setdefault(_coefficient_of(name, self.design), []).append(name)
        for term in self.terms:
            if (column := _spline_column(term)) in self.doses:
                base = _reference(self.doses[column])
                for dose in self.doses[column]:
                    words = (naming.term(term.name), f"{dose:,.10g}", f"{base:,.10g}")
                    yield Line(f"{column}={dose:.10g}", term.name, *words, bool(dose == base))
                continue
            for line in (line for line in naming.lines.values() if line.term == term.name):
                for name in [line.name] if line.is_reference else timed.get(line.name, ()):
                    when = period(name[len(line.name) + 1 :])
                    yield replace(
                        line, name=name, level=", ".join(filter(None, [line.level, when]))
                    )

    @cached_property
    def has_intervals(self) -> bool:
        """A penalised model has none, nor does one that was fitted without replicates."""
        return bool(self.table.filter(["lower", "upper", "p_value"]).notna().any(axis=None))

    def naming(self, labels: Mapping[str, str]) -> Naming:
        return Naming(labels, self.design.formula, self.design)


def matching_terms(design: Design, name: str) -> list[Term]:
    """The terms that a name stands for: a term, one of its coefficients, or a column it reads.

    Their products come too, since a main effect cannot be read without them.
    """
    terms = [term for term in design.terms if term.variables]
    named = [
        set(term.variables)
        for term in terms
        if name in (term.name, ":".join(map(short_label, term.variables)))
        or name in (design.names[at] for at in term.columns)
        or any(name in variable.columns for variable in term.variables)
    ]
    return [term for term in terms if any(parts <= set(term.variables) for parts in named)]


def _coefficients(fit: Any, level: float) -> pd.DataFrame:
    table = getattr(fit, "_ratio_table", fit.table)(level=level)
    if "period" in table:
        # A later period's row has that period's ratio, but the error and p-value of its change from
        # the first period. A reader would take those for the ratio's own, so they are left out.
        is_first = table["term"].isin(fit.design.names) & (table["period"] != "any time")
        table.loc[~table["term"].isin(fit.design.names), ["std_error", "p_value"]] = np.nan
        table.loc[is_first, "term"] += ":" + table["period"]
        for ratio, name in fit.effect_scale.ratio_columns.items():
            with np.errstate(divide="ignore"):
                table[name] = np.log(table[ratio])
    return table.drop(columns=["period", "time"], errors="ignore")


def _coefficient_of(name: str, design: Design) -> str:
    """The design's column that a row is about, less any period of follow-up."""
    return name if name in design.names else name.rpartition(":")[0]


def _spline_column(term: Term) -> str:
    """The column of a term such as `rcs(age)`, or else ""."""
    if len(term.variables) == 1 and term.variables[0].function == "rcs":
        inside = term.variables[0].arguments[:1]
        return inside[0].label if inside and isinstance(inside[0].tree, ast.Name) else ""
    return ""


def _knots(term: Term, design: Design) -> Floats:
    """A spline's knots. Those that were chosen from the data are rounded for the reader."""
    if (learned := design.knots().get(term.name)) is None:
        lists = (node for node in ast.walk(term.variables[0].tree) if hasattr(node, "elts"))
        return np.array(ast.literal_eval(next(lists)), dtype=np.float64)
    return np.unique(learned.round(-int(np.floor(np.log10(np.diff(learned).min() / 2)))))


def _reference(doses: Floats) -> float:
    return doses[(len(doses) - 1) // 2]


def _at_doses(fit: Any, term: Term, column: str, doses: Floats, level: float) -> list[pd.DataFrame]:
    """The effect of each dose against the reference."""
    frame = pd.DataFrame({column: [_reference(doses), *doses]})
    scope = Scope(frame, frame.index, fitting=False, learned=fit.design.learned)
    base, *rows = np.asarray(scope.values(term.variables[0]))
    names = [fit.design.names[at] for at in term.columns]
    return [
        fit.contrast(dict(zip(names, row - base, strict=True)), level=level).assign(
            term=f"{column}={dose:.10g}"
        )
        for dose, row in zip(doses, rows, strict=True)
        if dose != _reference(doses)
    ]
