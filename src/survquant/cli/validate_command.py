"""`survquant validate`: how well a saved model predicts for other patients."""

from pathlib import Path
from typing import Annotated, Literal

from survquant.cli import terminal
from survquant.cli.options import Horizon, Reading, Subjects, Taus, feature_files, numbers, option
from survquant.cli.output import IntervalOutput
from survquant.cli.predict_command import Features, SavedModel, load_predictor
from survquant.errors import InputError


def validate(
    model: SavedModel,
    reading: Reading,
    subjects: Subjects,
    output: IntervalOutput,
    times: Annotated[str | None, option("When to judge the predicted risks.", "LIST")] = None,
    taus: Taus = None,
    horizon: Horizon = None,
    features: Features = None,
    against: Annotated[Path | None, option("Another saved model, for the gain.", "FILE")] = None,
    table: Annotated[
        Literal["metrics", "gain", "calibration", "risk-groups"], option("What to show and plot.")
    ] = "metrics",
    groups: Annotated[int | None, option("How many groups of risk.", "N")] = None,
) -> None:
    """Concordance, AUC, Brier score and calibration, in the patients of DATA."""
    if table == "gain" and against is None:
        raise InputError("A gain needs another model. Give --against.")
    if groups is not None and table != "risk-groups":
        raise InputError("--groups goes with --table risk-groups.")
    fit, rival = load_predictor(model), None if against is None else load_predictor(against)
    matrices, files = feature_files(features)
    new = output.read(reading, *(str(name) for name in (model, against) if name), *files)
    with terminal.announce_compiling():
        result = fit.validate(
            new,
            numbers("--times", times),
            taus=numbers("--taus", taus),
            horizon=horizon,
            features=matrices,
            against=rival,
            **subjects.given(),
        )
        if table == "risk-groups":
            output.show(result.risk_groups(3 if groups is None else groups))
        else:
            tables = {"gain": result.gain, "calibration": result.calibration}
            output.show(result, output.ask(tables[table]) if table in tables else None)
