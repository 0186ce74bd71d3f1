"""TraNCE's heat maps (Eq. 3): z·Jν(z)."""

from functools import cache

import numpy as np


@cache
def first_peak(order: float) -> float:
    """Where x·Jν(x) stops rising. Beyond it a stronger activation would be drawn as a weaker one."""
    from scipy.optimize import brentq
    from scipy.special import jv, jvp

    if not 0 <= order <= 50:
        raise ValueError(f"The Bessel order must be from 0 to 50, not {order}.")
    x = np.linspace(order + 0.1, 2 * order + 4, 400)
    falling = int(np.argmax(jv(order, x) + x * jvp(order, x) < 0))
    return float(brentq(lambda t: jv(order, t) + t * jvp(order, t), x[falling - 1], x[falling]))


def bessel_map(strength: np.ndarray, order: float = 1, ceiling: float | None = None) -> np.ndarray:
    """Eq. 3 from 0 to 1, with 0..`ceiling` (by default the map's maximum) scaled into the first rising stretch."""
    from scipy.special import jv

    peak = first_peak(order)
    ceiling = float(strength.max()) if ceiling is None else ceiling
    x = peak * np.clip(strength / ceiling, 0, 1) if ceiling > 0 else np.zeros_like(strength)
    return x * jv(order, x) / (peak * jv(order, peak))
