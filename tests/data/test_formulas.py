"""Terms, factors, special terms, new data, and what a formula may never do."""

import contextlib
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from survquant import InputError
from survquant.data.cohort import Needs, read_cohort

NEEDS = Needs("model", ("right", "left", "entry", "interval"), "intercept", ("strata", "offset"))
RANDOM = np.random.default_rng(0)
DATA = pd.DataFrame(
    {
        "t": RANDOM.exponential(size=60),
        "x": RANDOM.normal(50, 10, 60),
        "z": RANDOM.integers(1, 4, 60),
        "arm": RANDOM.choice(["placebo", "drug"], 60),
        "site": RANDOM.choice(list("abc"), 60),
    }
)


def read(terms, data=DATA, **options):
    return read_cohort(f"Surv(t) ~ {terms}", data, NEEDS, **options)


@pytest.mark.parametrize(
    ("terms", "names"),
    [
        ("x:z + arm + x", ["x:z", "arm[placebo]", "x"]),
        ("arm * x", ["arm[placebo]", "x", "arm[placebo]:x"]),
        ("arm + arm:x", ["arm[placebo]", "arm[drug]:x", "arm[placebo]:x"]),
        ("(x + z + t)^2 - x:t", ["x", "z", "t", "x:z", "z:t"]),
        (
            "arm:I(z > 1)",
            ["arm[drug]:I(z > 1)[True]", *(f"arm[placebo]:I(z > 1)[{b}]" for b in (False, True))],
        ),
        ("factor(arm, ref='placebo') + factor(z, ref=2)", ["arm[drug]", "z[1]", "z[3]"]),
        ("cut(x, [45, 55])", ["x[>45 to 55]", "x[>55]"]),
        ("quantile_groups(x, 3)", ["x[Q2]", "x[Q3]"]),
        ("rcs(x, knots=3) + strata(site, arm) + offset(z)", ["rcs(x)[1]", "rcs(x)[2]"]),
    ],
)
def test_columns_keep_formula_order(terms, names):
    assert list(read(terms).design.names) == ["Intercept", *names]


def test_a_power_is_not_exclusive_or():
    np.testing.assert_array_equal(read("I(1 + z^2)").x[:, 1], 1 + DATA.z**2)


@pytest.mark.parametrize("name", ["HLA-A", "age at entry", "class", "ﬁt", "2x", "a'b\"c", "x^2~|"])
def test_any_column_can_be_named_between_backticks(name):
    cohort = read(f"`{name}` + log(`{name}`)", DATA.rename(columns={"x": name}))
    assert cohort.design.names[1] == name
    np.testing.assert_array_equal(cohort.x[:, 2], np.log(DATA.x))


def test_dotted_names_need_no_backticks():
    assert read("log(case.age)", DATA.rename(columns={"x": "case.age"})).x.shape == (60, 2)


def test_declared_levels_keep_their_order_and_unused_ones_vanish():
    data = DATA.assign(site=pd.Categorical(DATA.site, ["z", "c", "a", "b"]))
    assert read("site", data).design.names == ("Intercept", "site[a]", "site[b]")


def test_special_terms_learn_from_the_rows_used_and_reuse_that():
    data = DATA.assign(x=DATA.x.mask(DATA.index == 0), t=DATA.t.mask(DATA.x > 60))
    cohort = read("scale(x) + rcs(t):arm + quantile_groups(x, 4) + offset(z) + strata(site)", data)
    assert cohort.x[:, 1].mean() == pytest.approx(0)
    assert cohort.x[:, 1].std(ddof=1) == pytest.approx(1)
    again = pickle.loads(pickle.dumps(cohort.design)).encode(data.iloc[cohort.rows[:2]])
    np.testing.assert_array_equal(again.x, cohort.x[:2])
    np.testing.assert_array_equal(again.offset, cohort.offset[:2])
    np.testing.assert_array_equal(again.strata.codes, cohort.strata.codes[:2])


def test_special_terms_count_frequency_weights():
    terms = "scale(t) + rcs(x) + quantile_groups(t, 3)"
    repeated = read(terms, DATA.loc[DATA.index.repeat(DATA.z)]).x
    np.testing.assert_allclose(read(terms, frequency_weights="z").x.repeat(DATA.z, 0), repeated)


@pytest.mark.parametrize(
    ("restrict", "straight"), [("both", [1, 1]), ("left", [1, 0]), ("right", [0, 1])]
)
def test_splines_are_straight_beyond_their_restricted_knots(restrict, straight):
    design = read(f"rcs(x, knots=[40, 48, 52, 60], restrict='{restrict}')").design
    for points, expected in zip(([10, 20, 30], [70, 80, 90]), straight, strict=True):
        bend = np.diff(design.encode({"x": points}).x, 2, axis=0)
        assert np.allclose(bend, 0) == expected


def test_new_data():
    design = read("x + arm").design
    rows = design.encode({"x": [1, np.nan, 3], "arm": ["placebo", "drug", None]}).x
    np.testing.assert_array_equal(rows, [[1, 1, 1], [np.nan] * 3, [np.nan] * 3])
    with pytest.raises(InputError, match="'surgery' in row 0, which the model has not seen"):
        design.encode({"x": 1, "arm": "surgery"})
    with pytest.raises(InputError, match="held numbers"):
        design.encode({"x": "old", "arm": "drug"})
    with pytest.raises(InputError, match="has not seen"):
        design.encode({"x": 1, "arm": 1})


@pytest.mark.parametrize(
    ("column", "message"),
    [
        (1 - DATA.x, "'y' is redundant: it follows from 'x'"),
        (0.1, "'y' is constant"),
        ("same", "in every row used"),
        ([f"P{at}" for at in range(60)], "If it is an ID"),
        (["#NAME?", *map(str, range(59))], r"'#NAME\?' in row 0"),
        (list(map(str, range(30))) * 2, "numbers stored as text"),
        (["Male ", *["male", "female"] * 29, "male"], r"case or spaces \(see row 0\)"),
    ],
)
def test_unusable_columns_are_named(column, message):
    with pytest.raises(InputError, match=message):
        read("x + y", DATA.assign(y=column))


def test_labels_that_differ_in_case_can_be_kept_apart():
    data = DATA.assign(genotype=["AA", "Aa", "aa"] * 20)
    assert len(read("factor(genotype, exact=True)", data).design.names) == 3


def test_mistyped_names_get_a_hint():
    with pytest.raises(InputError, match="Did you mean 'site'"):
        read("Sitte")
    with pytest.raises(InputError, match="'HLA-A' between backticks"):
        read("HLA-A", DATA.rename(columns={"x": "HLA-A"}))


@pytest.mark.parametrize(
    "terms",
    [
        "I(open('{path}', 'w'))",
        "{{open('{path}', 'w')}}",
        "I(x.to_csv('{path}'))",
        "I(__import__('pathlib').Path('{path}').touch())",
        "cut(x, [open('{path}', 'w') for _ in [1]])",
        "I((lambda: x)())",
        "I(x[0])",
        "I(f'{{x}}')",
        "RANDOM",
    ],
)
def test_formula_text_runs_nothing_and_sees_no_variables(terms, tmp_path):
    with pytest.raises(InputError):
        read(terms.format(path=tmp_path / "made"))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "terms",
    [
        " * ".join(f"v{at}" for at in range(40)),
        f"({' + '.join(f'v{at}' for at in range(40))})^9",
        "x + " * 10_000 + "x",
        "I(" + "(" * 5000 + "x" + ")" * 5000 + ")",
        "I(" + "-" * 5000 + "x)",
        "I(x + 9^9^9^9)",
        "rcs(x, knots=10000000)",
    ],
    ids=range(7),
)
def test_oversized_formulas_are_refused(terms):
    with pytest.raises(InputError):
        read(terms)


def test_a_long_sum_is_within_the_limits():
    wide = pd.DataFrame(RANDOM.normal(size=(900, 600))).add_prefix("v").assign(t=1)
    assert read(" + ".join(wide.columns[:-1]), wide).x.shape == (900, 601)


ATOMS = [
    "x",
    "z",
    "t",
    "arm",
    "site",
    "1",
    "0",
    "2",
    "-1.5",
    "1e999",
    "'drug'",
    "`x`",
    "[1, 2]",
    "[]",
]
CALLS = ["I", "log", "rcs", "cut", "factor", "scale", "quantile_groups", "strata", "offset", "pmin"]
SIGNS = ["+", "-", "*", ":", "/", "^", "==", "<", "|", "&", ",", " in ", "~", ".", "%in%", "=", ""]
SIGNS += [", ref=", ", knots=", ", restrict=", ", exact="]
expressions = st.recursive(
    st.sampled_from(ATOMS),
    lambda inner: (
        st.tuples(inner, st.sampled_from(SIGNS), inner).map("".join)
        | st.builds("{}({})".format, st.sampled_from([*CALLS, "coalesce", "", "!", "-"]), inner)
    ),
    max_leaves=5,
)


@settings(max_examples=600)
@given(expressions | st.text(max_size=12), st.booleans())
def test_any_text_gives_a_cohort_or_an_input_error(text, as_outcome):
    with contextlib.suppress(InputError):
        cohort = read_cohort(
            f"Surv({text}) ~ x" if as_outcome else f"Surv(t) ~ {text}", DATA, NEEDS
        )
        assert np.isfinite(cohort.x).all()
        assert np.isfinite(cohort.outcome.time).all()
