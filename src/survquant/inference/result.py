"""What every fitted model offers: its sample, a tidy table and a readable summary."""

import html
from abc import ABC, abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Self

import pandas as pd

from survquant.data.formula import parse_formula
from survquant.data.naming import Labels, Naming, flat_labels
from survquant.data.who_was_analysed import Sample
from survquant.inference.display import format_table, printable

_MOST_ROWS_SHOWN = 100


@dataclass(frozen=True, repr=False, eq=False)
class Result(ABC):
    """Subclasses must be dataclasses with the same `frozen`, `repr` and `eq` options."""

    formula: str
    sample: Sample

    @property
    @abstractmethod
    def title(self) -> str:
        """The name of the method."""

    @abstractmethod
    def table(self) -> pd.DataFrame:
        """The main results, one row for each estimate."""

    def notes(self) -> list[str]:
        """Sentences that the table needs: how the solver ended, and why a value is NaN."""
        return []

    def summary_table(self) -> pd.DataFrame:
        """The table that the summary shows."""
        return self.table()

    @property
    def naming(self) -> Naming:
        """The words for this result's columns, terms and groups, from its data's labels."""
        design = getattr(self, "design", None)
        return Naming(self.sample.labels or {}, parse_formula(self.formula), design)

    def with_labels(self, labels: Labels | None) -> Self:
        """The same result, with other words in its figures and exported tables.

        Args:
            labels: As for `survquant.with_labels`.
        """
        words = {**(self.sample.labels or {}), **flat_labels(labels)}
        labelled = object.__new__(type(self))
        vars(labelled).update(vars(self), sample=replace(self.sample, labels=words))
        return labelled

    def group_words(self, label: Hashable) -> str:
        """The words for a value in the `group` column of this result's tables."""
        return self.naming.group(label)

    def headings(self) -> dict[str, str]:
        """What some columns of the summary's table hold, in a paper's words."""
        naming = self.naming
        is_grouped = naming.design is None and len(naming.grouped_by) == 1
        return {"group": naming.groups()} if is_grouped else {}

    def beside_labels(self, table: pd.DataFrame) -> pd.DataFrame:
        """The table with labels beside its terms or groups. The names stay, as calls take them."""
        words = (
            {"term": self.naming.coefficient, "group": self.group_words}
            if self.sample.labels
            else {}
        )
        for column in (column for column in words if column in table and "label" not in table):
            labels = [words[column](name) for name in table[column].tolist()]
            if labels != list(map(str, table[column].tolist())):
                table = table.copy()
                table.insert(list(table).index(column) + 1, "label", labels)
        return table

    def _label_weighted(self, table: pd.DataFrame, *counts: str) -> pd.DataFrame:
        """A table whose columns of counts say that they are weighted, if they are."""
        if self.sample.weighted_subjects is None:
            return table
        return table.rename(columns={name: f"weighted_{name}" for name in counts})

    def summary(self) -> Self:
        """The result itself, which prints as its summary."""
        return self

    def _summary(self) -> tuple[list[str], pd.DataFrame, list[str]]:
        table, notes = self.summary_table(), self.notes()
        if len(table) > _MOST_ROWS_SHOWN:
            notes = [f"The first {_MOST_ROWS_SHOWN} of {len(table):,} rows are shown.", *notes]
        heading = [f"{self.title}: {self.formula}", *self.sample.describe()]
        shown = format_table(self.beside_labels(table.head(_MOST_ROWS_SHOWN)))
        return list(map(printable, heading)), shown, list(map(printable, notes))

    def __repr__(self) -> str:
        heading, table, notes = self._summary()
        body = table.to_string(index=False) if len(table) else ""
        return "\n\n".join(filter(None, ["\n".join(heading), body, "\n".join(notes)]))

    def _repr_html_(self) -> str:
        (title, *counts), table, notes = self._summary()
        above, below = ("<br>".join(map(html.escape, lines)) for lines in (counts, notes))
        body = table.to_html(index=False, border=0) if len(table) else ""
        # The classes stop notebooks from reading a label with dollar signs as mathematics.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><p><b>{html.escape(title)}</b><br>'
            f"{above}</p>{body}<p>{below}</p></div>"
        )
