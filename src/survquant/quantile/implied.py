"""The effects on percentiles that a Cox or a Weibull model implies, for the coefficient plot."""

from typing import Any

import numpy as np
import pandas as pd

from survquant.arrays import Floats
from survquant.errors import check_choice
from survquant.hazards.cox import cox
from survquant.parametric.aft import aft
from survquant.quantile.model import QuantileModel


def implied_effects(model: QuantileModel, name: str, taus: Floats) -> tuple[str, pd.DataFrame]:
    """A label, and the effects at the mean covariates, with taus as rows and terms as columns."""
    check_choice("compare", name, ("cox", "aft"))
    formula, outcome = model.cohort.design.formula.text, model.cohort.outcome
    options: dict[str, Any] = model.options
    if name == "aft":
        weibull = aft(formula, model.data, **options)
        first = int(weibull.design.intercept)
        label, names = "Implied by Weibull AFT", weibull.design.names[first:]
        coefficients = weibull.coefficients.to_numpy()[first:]
        times = weibull.predict(taus=taus)["estimate"].to_numpy()
        factor = (
            times if outcome.log_base is None else np.ones(len(taus)) / np.log(outcome.log_base)
        )
    else:
        hazards = cox(formula, model.data, **options)
        table, label = hazards.table(), "Implied by Cox"
        names, coefficients = tuple(table["term"]), table["estimate"].to_numpy()
        # The times on the formula's scale, which those of the baseline need not be.
        times = np.unique(outcome.time[outcome.event])
        slopes = _quantile_slopes(times, 1 - hazards.baseline_hazard()["survival"], taus)
        factor = (1 - taus) * np.log1p(-taus) * slopes
    effects = np.outer(factor, np.where(np.isfinite(coefficients), coefficients, np.nan))
    return label, pd.DataFrame(effects, index=taus, columns=list(names))


def _quantile_slopes(times: Floats, failed: pd.Series, taus: Floats) -> Floats:
    """dQ/dtau of a step curve, from a local straight line; NaN past the curve's end."""
    shares, slopes = failed.to_numpy(), np.full(len(taus), np.nan)
    offsets = np.linspace(-1, 1, 41)
    kernel = offsets * (1 - offsets**2)
    for at, tau in enumerate(taus):
        # Q bends sharply near both ends, so the window narrows there.
        width = min(0.5 * len(times) ** -0.2 * shares[-1], 0.7 * tau, 0.7 * (shares[-1] - tau))
        if width > 0:
            quantiles = times[np.searchsorted(shares, tau + width * offsets)]
            slopes[at] = kernel @ quantiles / (width * kernel @ offsets)
    return slopes
