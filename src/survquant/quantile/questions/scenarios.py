"""The cohort as the model would see it if some of its covariates had other values."""

from collections.abc import Collection, Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from survquant.arrays import Floats
from survquant.data.columns import Frame, as_factor, as_frame, read_column, refuse_rows, series
from survquant.data.design import Design, Term
from survquant.errors import InputError, nearest
from survquant.quantile.model import QuantileModel

_ROWS_PER_BLOCK = 1 << 16


def check_covariates(design: Design, names: Collection[Any]) -> None:
    """Refuse a name that is not a column of the formula's right side."""
    known = design.formula.columns
    for name in names:
        if name not in known:
            hint = nearest(name, known) if known else "It has none."
            for variable in design.formula.variables:
                if str(name).replace(" ", "") == variable.label.replace(" ", ""):
                    hint = f"Name its column, {variable.columns[0]!r}, and choose values of that."
            raise InputError(f"The model has no covariate {name!r}. {hint}")


def columns_read(term: Term) -> set[str]:
    return {name for variable in term.variables for name in variable.columns}


def terms_using(design: Design, names: Collection[str]) -> list[Term]:
    return [term for term in design.terms if not columns_read(term).isdisjoint(names)]


def values_of(model: QuantileModel, name: str) -> tuple[Hashable, ...]:
    """The distinct values of a covariate, with the model's reference first."""
    design = model.cohort.design
    check_covariates(design, [name])
    values = as_factor(read_column(model.data, name)).trimmed().levels
    for variable in design.formula.variables:
        is_plain = variable.columns == (name,) and variable.function == "factor"
        if is_plain and set(levels := design.levels[variable.label]) == set(values):
            return levels
    return values


def read_settings(design: Design, at: Frame, most: int = 10_000) -> pd.DataFrame:
    """One row for each scenario. A dict stands for every combination of its values."""
    if isinstance(at, Mapping):
        settings = pd.DataFrame(index=range(1))
        for name, values in at.items():
            choices = pd.Series([values] if np.ndim(values) == 0 else list(values))
            settings = settings.merge(pd.DataFrame({name: choices}), how="cross").head(most + 1)
    else:
        settings = as_frame(at).reset_index(drop=True)
    check_covariates(design, settings.columns)
    if len(settings) > most:
        raise InputError(f"Ask for at most {most:,} combinations of covariates.")
    if not len(settings):
        raise InputError("Give at least one value for each covariate that you set.")
    for name in settings:
        gaps = series(settings, name).isna().to_numpy()
        refuse_rows(gaps, settings.index, f"{name!r} is set to a missing value", "Give it one.")
    return settings


def held_fixed(at: Mapping[str, Any] | None, varied: Collection[str]) -> dict[str, Any]:
    """Check the values at which other covariates are held."""
    if at is None:
        return {}
    if not isinstance(at, Mapping) or any(np.ndim(value) for value in at.values()):
        raise InputError('at must give one value for each covariate, such as {"sex": "female"}.')
    for name in varied:
        if name in at:
            raise InputError(f"{name!r} is what varies here, so leave it out of at.")
    return dict(at)


def describe(setting: Mapping[Any, Any]) -> str:
    """A scenario in words, such as `sex=male, age=60`."""
    return ", ".join(f"{name}={show(value)}" for name, value in setting.items())


def show(value: object) -> str:
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def encode_under(design: Design, people: pd.DataFrame, settings: pd.DataFrame) -> Floats:
    """The design rows of these people under each setting, as settings by people by columns."""
    kept = [name for name in design.formula.columns if name not in settings]
    person = np.tile(np.arange(len(people)), len(settings))
    setting = np.repeat(np.arange(len(settings)), len(people))
    columns = {name: people[name].array.take(person) for name in kept}
    columns |= {str(name): settings[name].array.take(setting) for name in settings}
    x = design.encode(pd.DataFrame(columns, index=setting)).x
    remedy = "Choose values like those in the data."
    undefined = np.isnan(x.sum(axis=1).reshape(len(settings), -1).sum(axis=1))
    refuse_rows(undefined, settings.index, "A term is undefined at the chosen values", remedy)
    return x.reshape(len(settings), len(people), -1)


def kinds_of_people(model: QuantileModel, names: list[str]) -> np.ndarray:
    """A code from 0 for each row of the cohort, equal where these columns are."""
    if not names:
        return np.zeros(len(model.data), dtype=np.int64)
    return model.data.groupby(names, observed=True, dropna=False).ngroup().to_numpy()


def average_rows(model: QuantileModel, settings: pd.DataFrame) -> Floats:
    """The cohort's mean design row under each setting."""
    design, weights = model.cohort.design, model.cohort.case_weights()
    shares = weights / weights.sum()
    terms = terms_using(design, settings.columns)
    changed = [at for term in terms for at in term.columns]
    # Only the covariates that share a term with the settings tell people apart here.
    modifiers = {name for term in terms for name in columns_read(term)} - set(settings.columns)
    kinds = kinds_of_people(model, sorted(modifiers))
    people = model.data.iloc[np.unique(kinds, return_index=True)[1]]
    rows = np.tile(shares @ model.cohort.x, (len(settings), 1))
    rows[:, : int(design.intercept)] = 1
    kind_shares, step = np.bincount(kinds, shares), max(_ROWS_PER_BLOCK // len(people), 1)
    for start in range(0, len(settings), step):
        x = encode_under(design, people, settings.iloc[start : start + step])
        rows[start : start + step, changed] = np.einsum("i,sik->sk", kind_shares, x[..., changed])
    return rows


def differences(rows: Floats, reference: Floats) -> Floats:
    """Design rows less a reference, with what is only rounding error set to zero."""
    change = rows - reference
    return np.where(np.abs(change) <= 1e-13 * np.abs(reference), 0, change)


def describe_others(design: Design, varied: Collection[str], fixed: Mapping[str, Any]) -> str:
    """Where the covariates that do not vary are held, in words."""
    sentences = [f"Held at {describe(fixed)}."] if fixed else []
    if set(design.formula.columns) - {*varied, *fixed}:
        sentences.append("Other terms are at their means in the cohort.")
    return " ".join(sentences)


def time_label(model: QuantileModel) -> str:
    """The name of the response, without the log that the formula may take of it."""
    outcome = model.cohort.outcome
    if outcome.kind == "interval":
        return "time"
    return outcome.label.partition("(")[2][:-1] if outcome.log_base else outcome.label
