"""`survquant fit propensity`: the weights themselves, before any outcome is modelled."""

from typing import Annotated, Literal

import typer

import survquant as sq
from survquant.cli.fit.confounders import Target, Treated, WeightedSubjects
from survquant.cli.fit.imputing import MISSING, Imputing
from survquant.cli.options import SUBJECTS, Reading, given, label, option
from survquant.cli.output import Output
from survquant.errors import InputError


def propensity(
    reading: Reading,
    formula: Annotated[str, typer.Argument(metavar="FORMULA", help='Such as "treated ~ age".')],
    output: Output,
    imputing: Imputing,
    outcome: Annotated[
        str | None, option('To impute with, such as "Surv(time, event)".', "OUTCOME", MISSING)
    ] = None,
    target: Target = None,
    treated: Treated = None,
    where: Annotated[str | None, option("Keep only these rows.", "CONDITION", SUBJECTS)] = None,
    id: Annotated[str | None, option("Names the subject.", "COLUMN", SUBJECTS)] = None,
    table: Annotated[
        Literal["balance", "groups", "weights"], option("The table to give.")
    ] = "balance",
) -> None:
    """Propensity weights: the balance of the covariates, and with --plot their overlap."""
    if (outcome is None) != (imputing.imputations is None):
        raise InputError(
            "Confounders that are imputed without the outcome leave some confounding. Give both "
            'or neither: --imputations 20 --outcome "Surv(time, event)".'
        )
    data, subjects = output.read(reading), WeightedSubjects(where=where, id=id, propensity=formula)
    # These are the imputations that a model of the outcome on the treatment would be given.
    model = outcome if outcome and "~" in outcome else f"{outcome} ~ {formula.partition('~')[0]}"
    options = imputing.inputs(model, data, subjects)
    del options["sampling_weights"]
    options |= given(target=target, treated=treated and label(treated))
    found = sq.propensity_weights(formula, **options)
    if table != "weights":
        output.show(found, found.balance() if table == "balance" else found.table())
        return
    weights = found.weights
    rows = weights.to_frame() if outcome is None else weights.rename(columns=_imputation)
    if id is None:
        rows.insert(0, "row", data.index.get_indexer(rows.index) + 1)
    else:
        rows.insert(0, id, data[id])
    output.show(found, rows)


def _imputation(place: int) -> str:
    return f"weight_{place + 1}"
