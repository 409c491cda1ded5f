"""How far a score can be trusted."""

import math

# The 97.5th percentile of the standard normal distribution.
_Z = 1.959963984540054


def wilson_interval(passed: int, total: int) -> tuple[float, float]:
    """The 95% Wilson score interval of a pass rate. With no cases, any rate is possible."""
    if total == 0:
        return 0.0, 1.0
    centre = passed + _Z**2 / 2
    spread = _Z * math.sqrt(passed * (total - passed) / total + _Z**2 / 4)
    scale = total + _Z**2
    low = 0.0 if passed == 0 else (centre - spread) / scale
    high = 1.0 if passed == total else (centre + spread) / scale
    return low, high
