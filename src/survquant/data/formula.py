"""Formula text as terms, each a product of checked expressions.

This is the only module that uses formulaic, which expands the algebra of terms. It never evaluates
anything: `expressions` walks the trees, and knows only the operations that `syntax` allows.
"""

import ast
import functools
import re
from dataclasses import dataclass, field

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import ASTNode

from survquant.data.syntax import (
    Hidden,
    as_python,
    called,
    checked_tree,
    columns_in,
    label_of,
    quote,
    spell,
    spell_value,
)
from survquant.errors import InputError

__all__ = [
    "Expression",
    "Formula",
    "label_of",
    "parse_condition",
    "parse_formula",
    "quote",
    "spell_value",
]

MAX_CHARACTERS = 20_000
MAX_TERMS = 2_000
# A term in brackets of its own with a bar, such as (1 | site), once the bar is respelled.
_BARRED = re.compile(r"(?:^|(?<=[-+*:/]))\s*\((?P<effect>[^()]*?) or (?P<groups>[^)]*)\)")
_FRAILTY = "shared_frailty"


@dataclass(frozen=True)
class Expression:
    """One variable of a formula, such as `age` or `log(time)`."""

    label: str
    tree: ast.expr = field(compare=False, repr=False)

    @property
    def function(self) -> str | None:
        """The name of the outermost function, if there is one."""
        return called(self.tree) if isinstance(self.tree, ast.Call) else None

    @functools.cached_property
    def spelling(self) -> str:
        """The text that a formula needs, with the backticks that the label leaves out."""
        return spell(self.tree)

    @functools.cached_property
    def arguments(self) -> tuple["Expression", ...]:
        """The positional arguments of the outermost function."""
        assert isinstance(self.tree, ast.Call)
        return tuple(Expression(label_of(node), node) for node in self.tree.args)

    @functools.cached_property
    def columns(self) -> tuple[str, ...]:
        """The columns of the data that the expression reads."""
        return tuple(dict.fromkeys(columns_in(self.tree)))


@dataclass(frozen=True)
class Formula:
    """A parsed formula. Each term is a product of expressions.

    `frailty` is the column of groups in a term such as `(1 | site)`.
    """

    text: str
    outcome: Expression | None
    terms: tuple[tuple[Expression, ...], ...]
    strata: tuple[Expression, ...]
    offsets: tuple[Expression, ...]
    intercept: bool
    frailty: str | None = None

    @functools.cached_property
    def variables(self) -> tuple[Expression, ...]:
        return tuple(dict.fromkeys(variable for term in self.terms for variable in term))

    @functools.cached_property
    def columns(self) -> tuple[str, ...]:
        """The columns that the right side needs of a new row."""
        parts = (*self.variables, *self.strata, *self.offsets)
        return tuple(dict.fromkeys(name for part in parts for name in part.columns))


def parse_formula(text: str) -> Formula:
    """Parse `outcome ~ terms`. Either side may be left out."""
    if not isinstance(text, str):
        raise InputError('The formula comes first, as text: "Surv(time, event) ~ age + sex".')
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"A formula may have at most {MAX_CHARACTERS:,} characters.")
    return _parse(text)


def parse_condition(text: str) -> Expression:
    """Parse a condition on the rows, such as `PARAMCD == "OS" and age >= 18`."""
    example = """Write it like 'PARAMCD == "OS" and age >= 18'"""
    if not isinstance(text, str) or len(text) > MAX_CHARACTERS:
        raise InputError(f"where= takes text of up to {MAX_CHARACTERS:,} characters. {example}.")
    try:
        return _expression(*as_python(text), ())
    except InputError:
        raise
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(
            f"Cannot read the condition {text[:200]!r}. {example}, with == for equality, quotes "
            "around labels and backticks around names that hold spaces or signs."
        ) from error


@functools.lru_cache(maxsize=256)
def _parse(text: str) -> Formula:
    code, hidden = as_python(text.replace("\0", " "))
    left, _, right = code.partition("\0")
    if "\0" in right:
        raise InputError("A formula has one ~, between the outcome and the terms.")
    specials = ("strata", "offset", _FRAILTY)
    try:
        outcome = _expression(left, hidden, ("Surv", "Interval")) if left.strip() else None
        products, intercept = _expand(_spell_frailty(right) if right.strip() else "1")
        terms = [
            tuple(_expression(part, hidden, specials) for part in product) for product in products
        ]
    except InputError:
        raise
    except (FormulaicError, SyntaxError, ValueError, RecursionError, MemoryError) as error:
        cause = str(getattr(error, "msg", error)).partition("\n")[0].rstrip(".")
        raise InputError(
            f"Cannot read the formula {text[:200]!r}: {cause}. Write it like "
            '"Surv(time, event) ~ age + sex", with backticks around names that hold '
            "spaces or signs, and I() around arithmetic or a comparison, as in I(age > 60)."
        ) from error
    strata, offsets = _special(terms, "strata"), _special(terms, "offset")
    ordinary = tuple(term for term in terms if term[0].function not in specials)
    ordinary = _strata_as_groups(ordinary, strata)
    return Formula(text, outcome, ordinary, strata, offsets, intercept, _frailty_column(terms))


def _strata_as_groups(
    terms: tuple[tuple[Expression, ...], ...], strata: tuple[Expression, ...]
) -> tuple[tuple[Expression, ...], ...]:
    """Read `arm:site + strata(site)` as an effect at each site, even if the sites are numbered.

    Beside the main effect of `arm`, a numbered `site` stays a number, for a trend in that effect.
    """
    present = {frozenset(term) for term in terms}

    def grouped(part: Expression, term: tuple[Expression, ...]) -> Expression:
        is_nesting = len(term) > 1 and not present & {frozenset(term) - {part}, frozenset([part])}
        if part not in strata or not isinstance(part.tree, ast.Name) or not is_nesting:
            return part
        tree = ast.Call(ast.Name("factor", ast.Load()), [part.tree], [])
        return Expression(label_of(tree), tree)

    return tuple(tuple(grouped(part, term) for part in term) for term in terms)


def _spell_frailty(right: str) -> str:
    """Write `(1 | site)` as a call, which the algebra of terms leaves whole."""

    def as_call(match: re.Match[str]) -> str:
        before = right[: match.start()]
        if before.count("(") > before.count(")"):  # part of a condition, as in I(2 * (a | b))
            return match.group()
        if match["effect"].strip() != "1" or not match["groups"].strip().isidentifier():
            raise InputError(
                "A frailty is written (1 | site), with one column of groups: there are no random "
                "slopes or nested groups. For a condition with a bar, write I(a | b)."
            )
        return f" {_FRAILTY}({match['groups']})"

    return _BARRED.sub(as_call, right)


def _frailty_column(terms: list[tuple[Expression, ...]]) -> str | None:
    found = [term for term in terms if any(part.function == _FRAILTY for part in term)]
    if len(found) > 1 or any(len(term) > 1 for term in found):
        raise InputError(
            "A formula takes one frailty, such as (1 | site), outside any interaction. Other "
            "groups can be strata() or a factor."
        )
    return found[0][0].columns[0] if found else None


def _expand(right: str) -> tuple[list[list[str]], bool]:
    """The products that the right side stands for, and whether it has an intercept."""
    parser = DefaultFormulaParser(feature_flags=DefaultFormulaParser.FeatureFlags.NONE)
    if _most_terms(parser.get_ast(right)) > MAX_TERMS:
        raise InputError(f"The formula expands to more than {MAX_TERMS:,} terms. Use fewer.")
    products = [[part.expr for part in term.factors] for term in parser.get_terms(right).root]
    if any(token.token == "**" for token in parser.get_tokens(right)):
        products.sort(key=len)  # a power has no written order, so main effects lead, as in R
    return [product for product in products if product != ["1"]], ["1"] in products


def _most_terms(node: object) -> float:
    """An upper bound on the work of expanding a node, found without expanding it."""
    total = 0.0
    # A long sum is a deep chain to the left, so walk it in a loop.
    while isinstance(node, ASTNode) and node.operator.symbol in ("+", "-"):
        node, *rest = node.args
        total += sum(map(_most_terms, rest))
    if not isinstance(node, ASTNode):
        return total + 1
    if not node.args:
        raise InputError("A formula cannot use '.' for all columns. Name each term.")
    left, right = map(_most_terms, node.args)
    if node.operator.symbol == "**":
        power = str(node.args[1])
        if not power.isdecimal() or not 0 < int(power) < 10:
            raise InputError("Terms can be crossed to a power of 1 to 9, as in (a + b + c)^2.")
        if left == 1:
            raise InputError("For the power of a variable, write I(x^2).")
        # A power counts for a tenth, since most of its products are duplicates and cost little.
        return total + left ** int(power) / 10
    return total + left * right + (0 if node.operator.symbol == ":" else left + right)


def _expression(code: str, hidden: Hidden, outermost: tuple[str, ...]) -> Expression:
    tree = checked_tree(code, hidden, outermost)
    expression = Expression(label_of(tree), tree)
    if not expression.columns:
        raise InputError(
            f"{expression.label} names no column. Write a name with spaces or signs, or one "
            "that starts with a digit, between backticks."
        )
    return expression


def _within_strata(term: tuple[Expression, ...]) -> str:
    groups = [one.spelling for part in term if part.function == "strata" for one in part.arguments]
    others = [part.spelling for part in term if part.function != "strata"]
    nested = ":".join([*others, *groups])
    return f" For an effect in each stratum, write {nested} + strata({', '.join(groups)})."


def _special(terms: list[tuple[Expression, ...]], function: str) -> tuple[Expression, ...]:
    """The arguments of every strata() or offset() term."""
    arguments: list[Expression] = []
    for term in terms:
        if any(part.function == function for part in term):
            if len(term) > 1:
                remedy = _within_strata(term) if function == "strata" else ""
                raise InputError(f"{function}() cannot be part of an interaction.{remedy}")
            if isinstance(term[0].tree, ast.Call) and term[0].tree.keywords:
                raise InputError(f"{function}() takes columns and no options.")
            arguments += term[0].arguments
    return tuple(arguments)
