"""Everything that the commands print. Users' text is never read as markup or control codes."""

import ast
import re
import shlex
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import typer

from survquant.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

INTERRUPTED = 130
# A keyword argument in a message: bare, or with a text, a list or a dict as its value.
_KEYWORD = re.compile(
    r"""(?<![\w'"(])(\w+)=(?:(?=[\s.,]|$)|('[^']*'|"[^"]*"|\[[^][]*\]|\{[^{}]*\}))"""
)


def say(text: str, *, style: str = "", indent: int = 0, aside: bool = False) -> None:
    """Print a paragraph; with `aside`, on standard error. Only a terminal gets wrapped lines."""
    from rich.console import Console
    from rich.padding import Padding
    from rich.text import Text

    from survquant.inference.display import printable

    console, words = Console(stderr=aside), printable(text)
    if console.is_terminal and indent:
        console.print(Padding(Text(words, style=style), (0, 0, 0, indent), expand=False))
    else:
        console.print(Text(" " * indent + words, style=style), soft_wrap=True)


def print_table(table: "pd.DataFrame") -> None:
    """Print a rounded table, with no column cut short however narrow the window is."""
    from pandas.api.types import is_numeric_dtype
    from rich.cells import cell_len

    from survquant.inference.display import format_table, printable

    numeric = {printable(name) for name, column in table.items() if is_numeric_dtype(column)}
    columns = []
    for name, column in format_table(table).items():
        texts = [name, *column.tolist()]
        lengths = list(map(len if "".join(texts).isascii() else cell_len, texts))
        width = max(lengths)
        gaps = (" " * (width - length) for length in lengths)
        pairs = zip(gaps, texts, strict=True)
        columns.append([gap + text if name in numeric else text + gap for gap, text in pairs])
    header, *rows = ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)] or [""]
    say(header, style="bold")
    print("\n".join(rows))


@contextmanager
def plain_errors(options: Collection[str]) -> Iterator[None]:
    """End bad input or Ctrl-C with one message, which spells options as the command does."""
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        yield
    except KeyboardInterrupt:
        say("Interrupted.", aside=True)
        raise typer.Exit(INTERRUPTED) from None
    except BrokenPipeError:
        raise
    except (InputError, ModuleNotFoundError, OSError, MemoryError) as error:
        say(f"Error: {as_options(_message(error), options)}", aside=True)
        raise typer.Exit(1) from None


@contextmanager
def announce_compiling() -> Iterator[None]:
    """Say once that kernels are being compiled, since that is a long silence."""
    from survquant.kernels.jit import on_first_compile

    words = "Compiling for this machine. Later runs skip this step."
    with on_first_compile(lambda: say(words, aside=True)):
        yield


def _message(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "There is not enough memory. Use fewer rows, terms or replicates."
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}{f': {error.filename!r}' * bool(error.filename)}."
    return str(error)


def as_options(message: str, options: Collection[str]) -> str:
    """A message, with those of its keywords that are `options` spelled as the command does."""

    def respell(match: re.Match[str]) -> str:
        if match[1] not in options:
            return match[0]
        flag = f"--{match[1].replace('_', '-')}"
        try:
            values = _option_values(ast.literal_eval(match[2])) if match[2] else []
        except (SyntaxError, ValueError):
            return match[0]
        return " ".join(f"{flag} {_for_shell(value)}" for value in values) or flag

    message = _KEYWORD.sub(respell, message)
    message = re.sub(r"(?<= )(\w+)=(?=')", lambda m: respell(m) + " " * (m[1] in options), message)
    message = re.sub(
        r"missing=\{'(.*?)': \[(.*?)\]\}",
        lambda match: f"--missing {shlex.quote(match[1] + '=' + match[2].replace(' ', ''))}",
        message,
    )
    remedy = "--entry and --exit, or --death and --last-contact"
    return message.replace("survquant.follow_up", remedy)


def _for_shell(value: str) -> str:
    """A condition such as `arm != 'A'` reads best in double quotes, if a shell leaves it alone."""
    is_inert = not re.search(r"""["$`\\]|!(?!=)""", value)
    return f'"{value}"' if "'" in value and is_inert else shlex.quote(value)


def _option_values(value: object) -> list[str]:
    """A Python value as the command line takes it: {"age": [999, -9]} is age=999,-9."""
    if isinstance(value, dict):
        return [f"{name}={_option_values(item)[0]}" for name, item in value.items()]
    return [",".join(map(str, value)) if isinstance(value, list) else str(value)]
