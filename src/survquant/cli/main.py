"""The `survquant` command."""

import atexit
import gc
import sys
from typing import Annotated

import typer

import survquant
from survquant.cli import fit, terminal
from survquant.cli.analyze import analyze
from survquant.cli.options import command
from survquant.cli.predict_command import predict
from survquant.cli.screen_command import screen
from survquant.cli.validate_command import validate

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
command(app)(analyze)
command(app)(screen)
command(app)(predict)
command(app)(validate)
app.add_typer(fit.app, name="fit")


def _show_version(is_asked: bool) -> None:
    if is_asked:
        print(f"survquant {survquant.__version__}")
        raise typer.Exit


@app.callback()
def _describe(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """Survival analysis beyond the single hazard ratio.

    Try: survquant analyze lung "Surv(time, event) ~ sex"
    """


@command(app)
def datasets() -> None:
    """List the example data sets, with their columns."""
    for name in survquant.datasets.names():
        terminal.say(name, style="bold")
        terminal.say(survquant.datasets.describe(name), indent=2)
        terminal.say(", ".join(survquant.datasets.load(name).columns), style="dim", indent=2)


@command(app, "compile")
def compile_ahead() -> None:
    """Compile every model now, as for a container or a cluster, so that no later run has to."""
    from survquant.compiling.processes import compile_everything

    terminal.say("Compiling for this machine, which takes a minute or two.", aside=True)
    compile_everything()
    terminal.say("Every model is compiled.")


def _spare_modules_from_collection() -> None:
    """Keep the garbage collector from searching what imports make, which lasts until the end.

    Those searches would take a fifth of a short command. Whatever comes later is collected.
    """
    modules = 0

    def freeze_after_import(*_: object) -> None:
        nonlocal modules
        if modules != len(sys.modules):
            modules = len(sys.modules)
            gc.freeze()

    gc.callbacks.append(freeze_after_import)
    atexit.register(gc.freeze)


def main() -> None:
    _spare_modules_from_collection()
    app(prog_name="survquant")
