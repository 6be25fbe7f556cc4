"""`survquant fit MODEL`: a command for each model."""

import typer

from survquant.cli.fit import (
    curve_commands,
    hazard_commands,
    penalised_command,
    percentile_commands,
    propensity_command,
)
from survquant.cli.options import command

app = typer.Typer(no_args_is_help=True, help="Fit one model and print its table.")

for _model in (
    *curve_commands.MODELS,
    *percentile_commands.MODELS,
    *hazard_commands.MODELS,
    penalised_command.penalised,
    propensity_command.propensity,
):
    command(app)(_model)
