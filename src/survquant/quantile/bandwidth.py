"""The window for measuring a density at a percentile."""

import numpy as np
from scipy import special

from survquant.arrays import Floats


def bandwidths(taus: Floats, size: float) -> Floats:
    """Hall and Sheather's half-width, in tau, for a difference of percentiles."""
    z = special.ndtri(taus)
    density = np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
    return np.cbrt(1.5 * special.ndtri(0.975) ** 2 * density**2 / (2 * z**2 + 1) / size)
