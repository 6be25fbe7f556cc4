"""`survquant predict`: a saved model's predictions for new patients."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import survquant as sq
from survquant.cli import terminal
from survquant.cli.options import Reading, Taus, feature_files, numbers, option
from survquant.cli.output import IntervalOutput
from survquant.errors import InputError

if TYPE_CHECKING:
    from survquant.regression.predictor import Predictor

SavedModel = Annotated[Path, typer.Argument(metavar="MODEL", help="A file from --save.")]
Features = Annotated[
    list[str] | None,
    option("The patients' markers, if the model's came from a matrix; or KIND=FILE.", "FILE"),
]


def load_predictor(path: Path) -> "Predictor":
    from survquant.regression.predictor import Predictor

    if not isinstance(fit := sq.load(path), Predictor):
        raise InputError(f"{str(path)!r} holds no regression, so it cannot predict.")
    return fit


def predict(
    model: SavedModel,
    reading: Reading,
    output: IntervalOutput,
    taus: Taus = None,
    times: Annotated[str | None, option("Give survival at these times instead.", "LIST")] = None,
    features: Features = None,
    id: Annotated[str | None, option("Label the rows by this column.", "COLUMN")] = None,
    where: Annotated[str | None, option("Predict only for these rows.", "CONDITION")] = None,
) -> None:
    """Percentiles of survival time, or the chance of survival, for each row of DATA."""
    from survquant.data.columns import series
    from survquant.data.selection import select

    if taus is not None and times is not None:
        raise InputError("Give --taus for percentiles or --times for survival, not both.")
    if output.plot is not None:
        raise InputError("Predictions have no plot. Leave --plot out.")
    fit: Any = load_predictor(model)
    matrices, files = feature_files(features)
    selection = select(output.read(reading, str(model), *files), where)
    for why, count in selection.reasons.items():
        terminal.say(f"Rows of DATA left out: {count:,} with {why}.", aside=True)
    new = selection.frame
    if id is None and matrices and fit.named.get("id") in new:
        id = fit.named["id"]
    if id is not None:
        new = new.set_axis(series(new, id))
        if matrices and (own := fit.named.get("id")):  # the model matches by its name for the IDs
            new = new.assign(**{own: series(new, id)})
    with terminal.announce_compiling():
        if times is None:
            shares = numbers("--taus", taus)
            table = output.ask(fit.predict, new, shares, original_scale=True, features=matrices)
        else:
            at = numbers("--times", times)
            table = output.ask(fit.predict_survival, new, at, features=matrices)
            if hasattr(fit, "predict_incidence"):
                terminal.say(
                    "Survival here is 1 − the cumulative incidence of the cause.", aside=True
                )
        output.show(fit, table.rename(columns={"row": id} if id and id not in table else {}))
