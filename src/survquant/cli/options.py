"""The arguments and options that several commands share."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer.core import TyperCommand

from survquant.cli import terminal
from survquant.errors import InputError

if TYPE_CHECKING:
    from survquant.report.source import Source

Command = Callable[..., None]
SUBJECTS = "Subjects and weights"


def option(
    help: str, metavar: str | None = None, panel: str | None = None, name: str | None = None
) -> Any:
    """An option. A flag needs its `name`, or it also gets a form that starts with --no."""
    names, shown = [name] if name else [], "" if name else metavar
    return typer.Option(*names, help=help, metavar=shown, rich_help_panel=panel)


def _reading(help: str, metavar: str = "COLUMN") -> Any:
    return option(help, metavar, "Reading DATA")


def _subjects(help: str) -> Any:
    return option(help, "COLUMN", SUBJECTS)


Data = Annotated[
    str,
    typer.Argument(
        metavar="DATA",
        help="A CSV, TSV, Excel, Parquet, Stata, SAS or SPSS file, or an example data set.",
    ),
]
Formula = Annotated[
    str, typer.Argument(metavar="FORMULA", help='Such as "Surv(time, event) ~ age + sex".')
]
Taus = Annotated[str | None, option("Percentiles as shares, such as 0.2,0.5.", "LIST")]
Seed = Annotated[int | None, option("The same seed gives the same result.", "N")]
Replicates = Annotated[int | None, option("Bootstrap replicates: 500, or 0 for none.", "N")]
Censored = Annotated[
    str, option("With competing risks, the value or values for censoring.", "VALUE")
]
Horizon = Annotated[float | None, option("Where averages over time end.", "TIME")]
ScreenMethod = Literal["cox", "weighted-cox", "quantile-adaptive", "quantile-score"]
TransformName = Literal["log", "log2", "log1p", "rank", "m-value"]


@dataclass(frozen=True)
class Reading:
    data: Data
    sheet: Annotated[str | None, _reading("The sheet of a workbook.", "NAME")] = None
    decimal: Annotated[str | None, _reading("The decimal mark, if it is unclear.", "MARK")] = None
    missing: Annotated[
        list[str] | None,
        _reading("What marks a missing value, as in NA,-9 or age=999. Repeatable.", "LIST"),
    ] = None
    encoding: Annotated[str | None, _reading("The text's encoding, such as cp1251.", "NAME")] = None
    join: Annotated[
        str | None, _reading("Add the columns of a table of subjects, such as ADSL.", "FILE")
    ] = None
    entry: Annotated[str | None, _reading("Makes the column time: from this date.")] = None
    exit: Annotated[str | None, _reading("Makes the column time: up to this date or day.")] = None
    death: Annotated[str | None, _reading("Makes time and event: the date or day of death.")] = None
    last_contact: Annotated[str | None, _reading("With --death, the end for the living.")] = None
    status: Annotated[str | None, _reading("With --death, the vital status.")] = None
    date_format: Annotated[str | None, _reading("Such as %d/%m/%Y.", "FORMAT")] = None
    unit: Annotated[
        str | None, _reading("The unit of time: days, weeks, months or years.", "UNIT")
    ] = None
    label: Annotated[
        list[str] | None,
        _reading('Words for a column or value, as in "sex[1]=Male". Repeatable.', "NAME=WORDS"),
    ] = None

    def files(self, *others: str | None) -> list[Path]:
        """The command's inputs, which no output may replace."""
        return [Path(name).expanduser() for name in (self.data, self.join, *others) if name]

    def source(self) -> "Source":
        from survquant.report.source import Source

        options = dataclasses.asdict(self)
        options |= {"missing": _markers(self.missing), "labels": _labels(options.pop("label"))}
        return Source(options.pop("data"), **options)


def _labels(texts: list[str] | None) -> dict[str, str] | None:
    named = [name_and_text(text) for text in texts or []]
    if not all(name and text for name, text in named):
        raise InputError('--label is written as NAME=WORDS, as in "age=Age" or "sex[1]=Male".')
    return dict(named) or None


def name_and_text(option: str) -> tuple[str, str]:
    """Split at the first = outside brackets, as in `size[<=20]=Small`. With none, no name."""
    depth = 0
    for at, sign in enumerate(option):
        depth += (sign in "([") - (sign in ")]")
        if sign == "=" and depth == 0:
            return option[:at].strip(), option[at + 1 :].strip()
    return "", option.strip()


def _markers(texts: list[str] | None) -> list[str] | dict[str, list[str]] | None:
    """The values of --missing: for every column, or each after its column's name."""
    by_column: dict[str, list[str]] = {}
    for text in texts or []:
        column, _, markers = text.rpartition("=")
        by_column.setdefault(column.strip(), []).extend(words(markers) or [])
    if "" in by_column and len(by_column) > 1:
        raise InputError("Name a column in every --missing, as in age=999, or in none.")
    return by_column.get("", by_column or None)


@dataclass(frozen=True)
class Weights:
    where: Annotated[
        str | None, option('Keep only these rows, as in PARAMCD == "OS".', "CONDITION", SUBJECTS)
    ] = None
    frequency_weights: Annotated[str | None, _subjects("How many subjects a row stands for.")] = (
        None
    )
    sampling_weights: Annotated[str | None, _subjects("Inverse-probability weights.")] = None

    def given(self) -> dict[str, Any]:
        return given(**dataclasses.asdict(self))


@dataclass(frozen=True)
class Individuals(Weights):
    id: Annotated[str | None, _subjects("Names the subject.")] = None


@dataclass(frozen=True)
class Subjects(Individuals):
    cluster: Annotated[str | None, _subjects("Marks related subjects.")] = None


class _OnceEach(TyperCommand):
    """Refuses a second use of an option, which would silently undo the first, as of --where."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        used = self.make_parser(ctx).parse_args(list(args))[2]
        for one in used:
            if used.count(one) > 1 and not (one.multiple or getattr(one, "is_flag", False)):
                joining = {"CONDITION": ", with 'and' between conditions", "LIST": ", with commas"}
                ctx.fail(f"Give {one.opts[0]} once{joining.get(one.metavar or '', '')}.")
        return super().parse_args(ctx, args)


def command(app: typer.Typer, name: str | None = None) -> Callable[[Command], Command]:
    """Register a command. A parameter that is a dataclass gives it an option for each field."""

    def register(function: Command) -> Command:
        own = inspect.signature(function).parameters
        groups = {
            name: (parameter.annotation, inspect.signature(parameter.annotation).parameters)
            for name, parameter in own.items()
            if hasattr(parameter.annotation, "__dataclass_fields__")
        }
        flat = [
            parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
            for name in own
            for parameter in (groups[name][1].values() if name in groups else [own[name]])
        ]
        names = [parameter.name for parameter in flat]

        @functools.wraps(function)
        def run(**values: Any) -> None:
            for name, (group, fields) in groups.items():
                values[name] = group(**{field: values.pop(field) for field in fields})
            with terminal.plain_errors(names):
                function(**values)

        run.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
        app.command(name, cls=_OnceEach, no_args_is_help=bool(flat))(run)
        return function

    return register


def given(**options: Any) -> dict[str, Any]:
    """The options that were set, so that the others keep the library's defaults."""
    return {name: value for name, value in options.items() if value is not None}


def words(text: str | None) -> list[str] | None:
    """A list that is separated by commas."""
    return None if text is None else [word.strip() for word in text.split(",") if word.strip()]


def numbers(name: str, text: str | None) -> list[float] | None:
    try:
        return None if text is None else [float(word) for word in words(text) or [""]]
    except ValueError:
        raise InputError(f"{name} takes numbers with commas between, not {text!r}.") from None


def label(text: str) -> Hashable:
    """A value of a column, which is a whole number if it is written as one."""
    return int(text) if text.isdecimal() and text == str(int(text)) else text


def pairs(name: str, texts: list[str] | None) -> dict[str, str] | None:
    """Options that are written TERM=VALUE."""
    if not all("=" in text for text in texts or []):
        raise InputError(f"{name} is written as TERM=VALUE, as in age=log.")
    parts = (text.rpartition("=") for text in texts or [])
    return {term.strip(): value.strip() for term, _, value in parts} or None


def one_or_pairs(name: str, texts: list[str] | None) -> str | dict[str, str] | None:
    """One value for everything, or else `pairs`."""
    return texts[0] if texts and len(texts) == 1 and "=" not in texts[0] else pairs(name, texts)


def feature_files(texts: list[str] | None) -> tuple[str | dict[str, str] | None, list[str]]:
    """One matrix, or several written KIND=FILE, as `features=` takes them; and the files alone."""
    if not texts:
        return None, []
    if len(texts) == 1 and ("=" not in texts[0] or Path(texts[0]).expanduser().exists()):
        return texts[0], texts
    files = {kind: file for kind, _, file in (text.partition("=") for text in texts)}
    if len(files) < len(texts) or not all(files) or not all(files.values()):
        raise InputError("Give each matrix a kind of its own, as in rna=expression.tsv.")
    return files, list(files.values())
