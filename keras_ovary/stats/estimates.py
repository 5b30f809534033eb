"""The form in which every estimate is reported."""

import math
from typing import Any

Z_95 = 1.959963984540054

Estimate = dict[str, Any]
"""`value`, and `low` and `high` of its 95 % interval. Where any of them is None, `why` gives the reason."""


def make_estimate(value: float, low: float, high: float, why: str = "too few patients for an interval") -> Estimate:
    """An estimate; `why` is kept only where a limit is not finite."""
    if math.isfinite(low) and math.isfinite(high):
        return {"value": float(value), "low": float(low), "high": float(high)}
    return {"value": float(value), "low": None, "high": None, "why": why}


def make_undefined(why: str) -> Estimate:
    return {"value": None, "low": None, "high": None, "why": why}


def make_untested(why: str) -> dict[str, Any]:
    return {"p": None, "why": why}
