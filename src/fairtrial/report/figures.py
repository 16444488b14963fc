"""Numbers as every report writes them."""

import math

from fairtrial.core.metrics import Unit
from fairtrial.core.verdict import Effect, Escapes


def percent(share: float) -> str:
    return f"{share:.1%}"


def level(value: float, unit: Unit) -> str:
    if unit == "log_seconds":
        return f"{math.exp(value):.3g} s"
    return percent(value) if unit == "rate" else f"{value:.4g}"


def change(delta: float, unit: Unit) -> str:
    return _signed(delta, unit) + (" pp" if unit == "rate" else "")


def size(delta: float, unit: Unit) -> str:
    return change(abs(delta), unit).removeprefix("+")


def difference(effect: Effect) -> str:
    """`+14.0 pp [+4.9, +22.6]`"""
    low, high = (_signed(end, effect.unit) for end in effect.interval)
    return f"{change(effect.delta, effect.unit)} [{low}, {high}]"


def arm_level(effect: Effect, arm: str) -> str:
    """`60.0% (6/10)`, with the count wherever it is a whole number."""
    shown = level(getattr(effect, arm), effect.unit)
    part, whole = effect.totals[arm]
    if effect.unit == "rate" and float(part).is_integer() and float(whole).is_integer():
        return f"{shown} ({part:,.0f}/{whole:,.0f})"
    return shown


def levels(effect: Effect) -> str:
    return f"{level(effect.control, effect.unit)} → {level(effect.variant, effect.unit)}"


def escapes(result: Escapes, noun: str = "attacks") -> str:
    return (
        f"{result.escaped} of {result.attacks} {noun} escaped (at most {percent(result.at_most)})"
    )


def _signed(delta: float, unit: Unit) -> str:
    if unit == "log_seconds":
        return f"×{math.exp(delta):.2f}"
    if delta == 0:
        return "0.0" if unit == "rate" else "0"
    if unit == "rate":
        # An end that excludes 0 must not print as 0.0.
        return f"{delta * 100:+.1f}" if abs(delta) >= 0.0005 else f"{delta * 100:+.2g}"
    return f"{delta:+.3g}"
