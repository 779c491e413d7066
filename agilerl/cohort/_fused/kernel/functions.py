"""Elementary functions and activations on vectors, good to about 1e-7."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from agilerl.cohort._fused.kernel.values import (
    BITS,
    VECTOR,
    Value,
    intrinsic,
    larger,
    smaller,
    where,
    write,
)
from agilerl.cohort._fused.layout import LANES

absolute, sqrt, truncated = (partial(intrinsic, name) for name in ("fabs", "sqrt", "trunc"))
_MANTISSA = BITS([23] * LANES)


def _polynomial(x: Value, *coefficients: float) -> Any:
    """The constant term comes first."""
    first, *rest = coefficients
    return first + x * _polynomial(x, *rest) if rest else first


def _power_of_two(whole: Value) -> Value:
    """For whole numbers in [-126, 127]. Adding 2**23 moves one into the mantissa's low bits."""
    biased = write("bitcast", (whole + (2.0**23 + 127)).read(), BITS)
    return Value(write("bitcast", write("shl", biased, _MANTISSA), VECTOR))


def _near_expm1(r: Value) -> Value:
    """For |r| < ln(2) / 2."""
    return r + r * r * _polynomial(r, *(1 / math.factorial(n) for n in range(2, 8)))


def _bounded_exp(x: Value) -> Value:
    x = smaller(larger(x, -87), 88)
    whole = intrinsic("rint", x * math.log2(math.e))
    r = x - whole * 0.693359375 + whole * 2.1219444e-4  # ln 2, in two parts
    return (1 + _near_expm1(r)) * _power_of_two(whole)


def exp(x: Value) -> Value:
    return where(x < -87, 0, where(x > 88, math.inf, _bounded_exp(x)))


def expm1(x: Value) -> Value:
    return where(absolute(x) < 0.34, _near_expm1(x), exp(x) - 1)


def log(x: Value) -> Value:
    biased = write("lshr", write("bitcast", (x * math.sqrt(2)).read(), BITS), _MANTISSA)
    whole = smaller(Value(write("sitofp", biased, VECTOR)) - 127, 126)
    near_one = x * _power_of_two(0 - whole)
    s = (near_one - 1) / (near_one + 1)
    y = whole * math.log(2) + s * _polynomial(s * s, *(2 / n for n in range(1, 10, 2)))
    return where(x < 0, math.nan, where(x == 0, -math.inf, where(x < math.inf, y, x)))


def log1p(x: Value) -> Value:
    y = log(rounded := 1 + x)
    return where(rounded == 1, x, where(absolute(x) < 0.5, y * x / (rounded - 1), y))


def tanh(x: Value) -> Value:
    grown = expm1(2 * smaller(x, 20))
    return grown / (grown + 2)


def _normal_cdf(x: Value) -> Value:
    """Abramowitz and Stegun 7.1.26."""
    t = 1 / (1 + absolute(x) * (0.3275911 / math.sqrt(2)))
    series = _polynomial(t, 0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429)
    tail = 0.5 * t * series * _bounded_exp(-0.5 * x * x)
    return where(x < 0, tail, 1 - tail)


class Activation(NamedTuple):
    forward: Callable[[Value], Value]
    backward: Callable[[Value, Value, Value], Value]  # from the result's gradient g, x and y


ACTIVATIONS = {
    "Identity": Activation(lambda x: x, lambda g, x, y: g),
    "ReLU": Activation(lambda x: larger(x, 0), lambda g, x, y: where(x <= 0, 0, g)),
    "LeakyReLU": Activation(
        lambda x: where(x < 0, 0.01 * x, x), lambda g, x, y: where(x > 0, g, 0.01 * g)
    ),
    "ELU": Activation(
        lambda x: where(x < 0, _bounded_exp(x) - 1, x), lambda g, x, y: where(y > 0, g, g * (y + 1))
    ),
    "GELU": Activation(
        lambda x: x * _normal_cdf(x),
        lambda g, x, y: g * (_normal_cdf(x) + x * _bounded_exp(-0.5 * x * x) * math.tau**-0.5),
    ),
    "Tanh": Activation(
        lambda x: 1 - 2 / (_bounded_exp(2 * x) + 1), lambda g, x, y: g * (1 - y * y)
    ),
    "Sigmoid": Activation(lambda x: 1 / (1 + _bounded_exp(0 - x)), lambda g, x, y: g * y * (1 - y)),
    "Softsign": Activation(
        lambda x: x / (1 + absolute(x)), lambda g, x, y: g * (1 - absolute(y)) * (1 - absolute(y))
    ),
}
