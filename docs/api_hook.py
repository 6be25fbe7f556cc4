"""A mkdocs hook, which adds a page of signatures and docstrings for the names in api.md."""

import inspect
import re
from collections.abc import Iterator
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import survquant as sq
from survquant.curves.curve_figures import Finishing
from survquant.data.samples import SampleMatch
from survquant.data.who_was_analysed import Sample
from survquant.inference.result import Result
from survquant.regression.fitted_regression import Regression
from survquant.regression.validation.validated import Validation

API = Path(__file__).with_name("api.md")
# The classes that the page, or a quoted annotation, gives by name alone.
_NAMED = {kind.__name__: kind for kind in (Result, Regression, Validation)}
_ITEM = re.compile(r"^( *)- (`.+?`): (.*(?:\n +[^ -].*)*)", re.MULTILINE)
_MEMBER = re.compile(r"`\.(\w+)`")


class Entry(NamedTuple):
    """A call or a method, with the names that the page lists for its result."""

    name: str
    call: Any
    members: list[str]

    @property
    def results(self) -> list[type]:
        """The class of the result, if it is ours, then any subclass such as a frailty's."""
        made = self.call
        if not inspect.isclass(made):
            made = getattr(made, "__annotations__", {}).get("return")
            made = _NAMED.get(made) if isinstance(made, str) else made
        if not inspect.isclass(made) or not made.__module__.startswith("survquant"):
            return []
        variants = [kind for kind in made.__subclasses__() if kind.__module__ == made.__module__]
        return [made, *variants]


def has(kind: type, name: str) -> bool:
    return hasattr(kind, name) or name in getattr(kind, "__dataclass_fields__", ())


def entries() -> list[Entry]:
    """The page's calls, each followed by the methods that are indented beneath it."""
    found = []
    for indent, head, text in _ITEM.findall(API.read_text("utf-8")):
        if not indent:
            for name in re.findall(r"`(.+?)`", head):
                call = _NAMED.get(name) or attrgetter(name.removeprefix("sq."))(sq)
                found.append(owner := Entry(name, call, _MEMBER.findall(text)))
            continue
        for name in _MEMBER.findall(head):
            owner.members.append(name)
            found.append(
                Entry(f".{name}", getattr(owner.results[-1], name, None), _MEMBER.findall(text))
            )
    return found


def _block(thing: Any, **options: Any) -> str:
    return f"::: {thing.__module__}.{thing.__name__}\n    options: {options}\n"


def _blocks() -> Iterator[str]:
    shown = set()
    for entry in entries():
        if entry.name.startswith("sq.") and inspect.isfunction(entry.call):
            yield _block(entry.call, heading=entry.name, toc_label=entry.name)
        names = dict.fromkeys(["table", "plot", *entry.members])
        for kind in entry.results:
            if kind not in shown:
                shown.add(kind)
                members = [name for name in names if has(kind, name)]
                yield _block(kind, members=members, inherited_members=True)
                names = [name for name in names if name not in members]
    yield from (_block(kind, members=False) for kind in (Finishing, Sample, SampleMatch))


def on_files(files: Any, config: Any) -> None:
    from mkdocs.structure.files import File  # the tests read this module without mkdocs

    lead = "# Arguments\n\nThe calls of the [API](api.md), each followed by its result.\n"
    files.append(File.generated(config, "arguments.md", content="\n".join([lead, *_blocks()])))


def on_page_markdown(markdown: str, page: Any, **_: Any) -> str:
    """Link each call on the API page to its signature."""
    if page.file.src_uri == API.name:
        for name, call, _ in entries():
            if not name.startswith("."):
                link = f"[`{name}`][{call.__module__}.{call.__name__}]"
                markdown = markdown.replace(f"`{name}`", link)
    return markdown
