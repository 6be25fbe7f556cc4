"""Keeps the manual's lists in step with the code."""

import inspect
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import survquant as sq
from docs.api_hook import entries, has

ROOT = Path(__file__).parents[1]
# Methods that results offer only to survquant's other packages.
INTERNAL = {
    *("summary_table", "headings", "beside_labels", "group_words", "fault_words", "feature_title"),
    *("printed", "fit_notes", "tabulate", "find_cause"),
    *("fields_of", "combine", "tests", "widen", "resampled"),
    *("pooled", "check_suits", "filled", "for_imputation", "match"),
    *("scope", "changes", "merged"),
}


def read(name):
    return (ROOT / name).read_text("utf-8")


def public_names(thing, prefix="sq"):
    """The functions and classes of the package, and of the modules that it exports."""
    names = getattr(thing, "__all__", None) or [
        name
        for name, value in vars(thing).items()
        if inspect.isfunction(value) and value.__module__ == thing.__name__ and name[0] != "_"
    ]
    for name in names:
        if inspect.ismodule(value := getattr(thing, name)):
            yield from public_names(value, f"{prefix}.{name}")
        else:
            yield f"{prefix}.{name}"


def methods(kind):
    """Those that survquant defines, and not scikit-learn or Python."""
    return {
        name
        for name, method in inspect.getmembers(kind, inspect.isfunction)
        if name[0] != "_" and method.__module__.startswith("survquant")
    }


def first_to_define(kind, name):
    return [base for base in kind.__mro__ if name in vars(base)][-1]


def test_the_api_page_has_each_public_call_and_no_other():
    listed = [entry.name for entry in entries() if entry.name.startswith("sq.")]
    assert sorted(listed) == sorted(public_names(sq))


def test_the_api_page_has_each_method_of_each_result():
    """An inherited method needs listing for only one of the results that share it."""
    results = [(kind, entry.members) for entry in entries() for kind in entry.results]
    listed = {
        (first_to_define(kind, name), name)
        for kind, members in results
        for name in methods(kind).intersection(members)
    }
    absent = {
        f"{kind.__name__}.{name}"
        for kind, _ in results
        for name in methods(kind) - INTERNAL - {"plot"}
        if (first_to_define(kind, name), name) not in listed
    }
    assert not absent


def test_each_name_on_the_api_page_is_one_that_the_result_has():
    wrong = [
        f"{entry.name}: {name}"
        for entry in entries()
        for name in entry.members
        if not any(has(kind, name) for kind in entry.results)
        and (entry.name, name) != ("Result", "plot")  # listed once, for all results that have it
    ]
    assert not wrong
    # Every dotted name was read, so none hides in a line of another form.
    read_names = {name for entry in entries() for name in entry.members}
    assert read_names == set(re.findall(r"`\.(\w+)`", read("docs/api.md")))


def test_the_architecture_page_has_the_layers_of_the_import_contract():
    layers = tomllib.loads(read("pyproject.toml"))["tool"]["importlinter"]["contracts"][0]["layers"]
    section = read("docs/architecture.md").split("## Layers")[1].split("## ")[0]
    rows = re.findall(r"^\| `(.+?)` \|", section, re.MULTILINE)
    assert [row.replace("`, `", " | ") for row in rows] == layers


def test_the_citation_and_the_changelog_have_this_version():
    assert f"\nversion: {sq.__version__}\n" in read("CITATION.cff")
    assert f"\n## {sq.__version__}\n" in read("CHANGELOG.md")


def test_every_public_name_loads_in_a_fresh_process():
    """The names load lazily, so another test's imports could hide a broken one."""
    code = "import survquant as sq; sq.layout; sq.portals; [getattr(sq, n) for n in sq.__all__]"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
