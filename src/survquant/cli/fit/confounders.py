"""Propensity weights as an option of every model."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from survquant.cli.options import SUBJECTS, Individuals, Subjects, given, label, option
from survquant.errors import InputError

Target = Annotated[
    Literal["ate", "att", "overlap"] | None,
    option("Weight to the cohort (default), the treated or the overlap.", panel=SUBJECTS),
]
Treated = Annotated[str | None, option("With --target att, that group.", "VALUE", SUBJECTS)]


@dataclass(frozen=True)
class WeightedIndividuals(Individuals):
    propensity: Annotated[
        str | None,
        option('Weight by a model such as "treated ~ age + stage".', "FORMULA", SUBJECTS),
    ] = None
    target: Target = None
    treated: Treated = None

    def given(self) -> dict[str, Any]:
        options = super().given()
        formula = options.pop("propensity", None)
        own = given(target=options.pop("target", None), treated=options.pop("treated", None))
        if formula is None:
            if own:
                raise InputError("--target and --treated apply only with --propensity.")
            return options
        if self.sampling_weights is not None or self.frequency_weights is not None:
            raise InputError("Give --propensity or a column of weights, not both.")
        from survquant.confounding.propensity import PlannedWeights

        own |= given(treated=self.treated and label(self.treated), where=self.where, id=self.id)
        return options | {"sampling_weights": PlannedWeights(formula, own)}


@dataclass(frozen=True)
class WeightedSubjects(WeightedIndividuals, Subjects):
    pass
