"""`survquant fit MODEL`: a command for each model."""

import typer

from survquant.cli.fit import curves, hazards, penalised_models, percentiles, propensity_command
from survquant.cli.options import command

app = typer.Typer(no_args_is_help=True, help="Fit one model and print its table.")

for _model in (
    *curves.MODELS,
    *percentiles.MODELS,
    *hazards.MODELS,
    penalised_models.penalised,
    propensity_command.propensity,
):
    command(app)(_model)
