"""Multiple imputation as an option of the models that can pool."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any

import survquant as sq
from survquant.cli.fit.confounders import WeightedSubjects
from survquant.cli.options import Seed, given, option
from survquant.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

MISSING = "Missing values"


@dataclass(frozen=True)
class Imputing:
    imputations: Annotated[
        int | None, option("Impute missing covariates N times, such as 20, and pool.", "N", MISSING)
    ] = None
    auxiliary: Annotated[
        list[str] | None, option("A further column to impute from. Repeat it.", "COLUMN", MISSING)
    ] = None
    seed: Seed = None

    def inputs(
        self, formula: str, data: "pd.DataFrame", subjects: WeightedSubjects, *others: str | None
    ) -> dict[str, Any]:
        """A model's `data` and its options for the subjects. `others` are its further formulas."""
        if self.imputations is None:
            if self.auxiliary:
                raise InputError("--auxiliary applies only with --imputations.")
            return {"data": data, **subjects.given()}
        from survquant.data.formula import parse_formula, quote

        auxiliary = list(self.auxiliary or ())
        for further in map(parse_formula, filter(None, [subjects.propensity, *others])):
            auxiliary += [] if further.outcome is None else further.outcome.columns
            parts = further.variables
            auxiliary += [p.label if p.spelling == quote(p.label) else p.spelling for p in parts]
        options = given(where=subjects.where, id=subjects.id, cluster=subjects.cluster)
        options |= given(sampling_weights=subjects.sampling_weights, seed=self.seed)
        imputed = sq.impute(formula, data, self.imputations, auxiliary=auxiliary, **options)
        return {"data": imputed, **replace(subjects, where=None).given()}
