"""One variable of a formula, from text to a tree of the allowed operations, and back."""

import ast
import copy
import itertools
import keyword
import re
import unicodedata
from collections.abc import Iterator
from typing import TypeAlias

from survquant.errors import InputError, nearest

Hidden: TypeAlias = dict[str, str | ast.Constant]
"""The names and quoted labels that stand behind the plain names which replaced them."""

MAX_PARTS = 200

FUNCTIONS = frozenset(
    {"I", "abs", "ceil", "exp", "floor", "log", "log10", "log1p", "log2", "sqrt"}
    | {"coalesce", "pmax", "pmin", "cut", "factor", "quantile_groups", "rcs", "scale"}
)
_ALLOWED_SYNTAX = (
    *(ast.Name, ast.Load, ast.Constant, ast.Call, ast.keyword, ast.List, ast.Tuple),
    *(ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.Pow, ast.UnaryOp, ast.USub, ast.UAdd),
    *(ast.BoolOp, ast.And, ast.Or, ast.Not, ast.Compare, ast.In, ast.NotIn),
    *(ast.Eq, ast.NotEq, ast.Lt, ast.LtE, ast.Gt, ast.GtE),
)
_TOKEN = re.compile(
    r"""(?P<text>"[^"]*"|'[^']*')|`(?P<quoted>[^`]+)`|(?P<number>\d[\w.]*)"""
    r"|(?P<name>[^\W\d][\w.]*)|(?P<symbol>\^|&&?|\|\|?|!(?!=)|~|\s+)"
)
# R's spellings, with R's precedence: x^2 is a power, and & binds less tightly than ==.
_SPELLINGS = {"^": "**", "&": " and ", "&&": " and ", "|": " or ", "||": " or ", "!": " not "}
_SPELLINGS |= {"TRUE": "True", "FALSE": "False", "~": "\0"}
_KEYWORDS = {"and", "or", "not", "in", "True", "False"}
_OUTCOME_ARGUMENTS = {
    "Surv": {"time": 0, "start": 0, "time2": 1, "stop": 1, "event": 2},
    "Interval": {"lower": 0, "upper": 1},
}
_HIDDEN = "hidden_token_"


def quote(column: str) -> str:
    """A column's name as a formula must spell it."""
    return column if _is_plain(column) else f"`{column}`"


def spell(tree: ast.expr) -> str:
    """An expression as a formula must spell it, with its backticks and quotation marks."""
    return ast.unparse(_Speller().visit(copy.deepcopy(tree)))


def spell_value(value: object, mark: str = '"') -> str:
    """A number or a label as a formula must spell it, between these marks if it can be."""
    if not isinstance(value, str):
        return repr(value)
    if mark in value:
        mark = "'" if mark == '"' else '"'
    return f"{mark}{value}{mark}"


class _Speller(ast.NodeTransformer):
    """Turns columns and labels into names that hold their quotes, for `ast.unparse` to print."""

    def visit_Name(self, node: ast.Name) -> ast.Name:
        return ast.Name(quote(node.id), ast.Load())

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        is_label = isinstance(node.value, str)
        return ast.Name(spell_value(node.value), ast.Load()) if is_label else node


def label_of(tree: ast.expr) -> str:
    """An expression as tables show it."""
    return tree.id if isinstance(tree, ast.Name) else ast.unparse(tree).replace(" ** ", "^")


def as_python(text: str) -> tuple[str, Hidden]:
    """Respell R's operators, and hide quoted text and unusual names behind plain ones."""
    hidden: Hidden = {}
    aliases: dict[tuple[bool, str], str] = {}

    def hide(content: str, is_text: bool) -> str:
        alias = aliases.setdefault((is_text, content), f"{_HIDDEN}{len(aliases)}")
        hidden[alias] = ast.Constant(content) if is_text else content
        return alias

    def respell(match: re.Match[str]) -> str:
        token = match.group()
        if match["text"]:
            return hide(token[1:-1], is_text=True)
        if token in _SPELLINGS or token.isspace():
            return _SPELLINGS.get(token, " ")
        if match["number"] or token in _KEYWORDS:
            return token
        name = match["quoted"] or token
        return name if _is_plain(name) else hide(name, is_text=False)

    code = _TOKEN.sub(respell, text)
    if "%in%" in code:
        raise InputError(
            "A formula cannot hold %in%. For R's nested term a %in% b, write a:b. For a condition, "
            "write x in [1, 2]."
        )
    return code, hidden


def _is_plain(name: str) -> bool:
    reserved = keyword.iskeyword(name) or name in _SPELLINGS or name.startswith(_HIDDEN)
    return name.isidentifier() and unicodedata.is_normalized("NFKC", name) and not reserved


def checked_tree(code: str, hidden: Hidden, outermost: tuple[str, ...]) -> ast.expr:
    """Parse one variable from `as_python`. It may be a call of one of the `outermost` functions."""
    tree = ast.parse(_without_keywords(code.strip()), mode="eval").body
    if len(list(ast.walk(tree))) > MAX_PARTS:
        raise InputError(f"One variable of a formula may have at most {MAX_PARTS} parts.")
    tree = _Reveal(hidden).visit(tree)
    for node in ast.walk(tree):
        _check_allowed(node, FUNCTIONS.union(outermost) if node is tree else FUNCTIONS)
    return tree


def _without_keywords(code: str) -> str:
    """Write `Surv(time=t, event=e)` as `Surv(t, e)`.

    As in R, arguments without a keyword fill the gaps in order, even if they come after one.
    """
    call = re.fullmatch(r"(Surv|Interval)\s*\((.*=.*)\)", code)
    if call is None:
        return code
    places, slots, plain, options = _OUTCOME_ARGUMENTS[call[1]], dict[int, str](), [], []
    for argument in _split_arguments(call[2]):
        named = re.match(r"\s*(\w+)\s*=(?!=)", argument)
        if named is None:
            plain.append(argument)
        elif named[1] not in places:
            options.append(argument)
        elif places[named[1]] in slots:
            raise InputError(f"{call[1]}() is given {named[1]} twice, perhaps by two names.")
        else:
            slots[places[named[1]]] = argument[named.end() :]
    slots |= dict(zip((at for at in itertools.count() if at not in slots), plain, strict=False))
    if 0 not in slots:
        raise InputError(f"{call[1]}() lacks its first argument, a time.")
    return f"{call[1]}({', '.join([*(slots[at] for at in sorted(slots)), *options])})"


def _split_arguments(text: str) -> list[str]:
    depths = itertools.accumulate((letter in "([") - (letter in ")]") for letter in text)
    commas = [at for at, depth in enumerate(depths) if text[at] == "," and not depth]
    return [text[start + 1 : end] for start, end in itertools.pairwise([-1, *commas, len(text)])]


class _Reveal(ast.NodeTransformer):
    def __init__(self, hidden: Hidden) -> None:
        self.hidden = hidden

    def visit_Name(self, node: ast.Name) -> ast.expr:
        content = self.hidden.get(node.id, node.id)
        return ast.Name(content, ast.Load()) if isinstance(content, str) else content


def _check_allowed(node: ast.AST, functions: frozenset[str]) -> None:
    if not isinstance(node, _ALLOWED_SYNTAX):
        raise InputError(
            f"A formula cannot hold {type(node).__name__} syntax. It may use columns, numbers, "
            "quoted labels, arithmetic, comparisons and the documented functions."
        )
    if isinstance(node, ast.Constant) and not isinstance(node.value, int | float | str):
        raise InputError(f"A formula cannot hold the constant {node.value!r}.")
    if isinstance(node, ast.Call) and (name := called(node)) not in functions:
        remedy = _OTHER_SPELLINGS.get(name) or nearest(name.rpartition(".")[2], sorted(functions))
        raise InputError(f"A formula cannot call {name!r} here. {remedy}")


_OTHER_SPELLINGS = {
    "C": "Write factor(x).",
    "as.factor": "Write factor(x).",
    "c": "Write a list as [1, 2].",
    "cluster": "Pass cluster= as an option.",
    "frailty": "Write (1 | site), for a frailty that is normal on the log hazard.",
    "tt": "Pass time_effects= as an option.",
    "poly": "Write x + I(x^2).",
    "pspline": "Write rcs(x) for a spline.",
    "relevel": "Write factor(x, ref=...).",
    "ns": "Write rcs(x) for a spline.",
    "bs": "Write rcs(x) for a spline.",
}


def called(call: ast.Call) -> str:
    return label_of(call.func)


def columns_in(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Name):
        yield node.id
    for child in ast.iter_child_nodes(node):
        if not (isinstance(node, ast.Call) and child is node.func):
            yield from columns_in(child)
