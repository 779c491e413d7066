"""Clipping, Adam and soft target updates, for one member."""

import math

from agilerl.cohort._fused.kernel.flow import as_long_as, loop, subroutine, when
from agilerl.cohort._fused.kernel.functions import absolute, sqrt
from agilerl.cohort._fused.kernel.values import (
    LONG,
    Array,
    Record,
    Value,
    Variable,
    convert,
    smaller,
    total,
    vector,
    where,
)
from agilerl.cohort._fused.layout import LANES


def _power(base: Value, exponent: Value) -> Value:
    result, square, left = Variable(1.0), Variable(base), Variable(Value(convert(exponent, LONG)))
    with as_long_as(lambda: left > 0):
        result.set(where(left % 2 == 1, result * square, result))
        square.set(square * square)
        left.set(left // 2)
    return result


@subroutine
def adam(
    span: Record, m: Value, values: Array, grads: Array, scale: Value, lr: Value, max_norm: Value
) -> None:
    """Step on `scale` times the gradient."""
    value, grad, count = values.vectors(span.first), grads.vectors(span.first), span.width // LANES
    mean, square = (Array.at(each).vectors(m * span.width) for each in (span.means, span.squares))
    steps, factor = Array.at(span.steps) + m * span.step_count, Variable(vector(scale))
    with when(max_norm < math.inf):
        norm = Variable(vector(0))
        for i in loop(count):
            g = grad[i] * scale
            norm += g * g
        factor.set(factor * smaller(max_norm / (sqrt(total(norm)) + 1e-6), 1))
    for i in loop(span.step_count):
        steps[i] += 1
    rate = lr / (1 - _power(span.beta1, steps[0]))
    correction = 1 / sqrt(1 - _power(span.beta2, steps[0]))
    for i in loop(count):
        g = grad[i] * factor
        first = mean[i] + (g - mean[i]) * (1 - span.beta1)
        second = square[i] * span.beta2 + g * g * (1 - span.beta2)
        # A dead unit's moments would decay into denormals, which are slow.
        mean[i] = where(absolute(first) < 1e-30, 0, first)
        square[i] = where(second < 1e-34, 0, second)
        value[i] -= rate * first / (sqrt(second) * correction + span.eps)


def follow(slow: Array, fast: Array, count: Value, tau: Value) -> None:
    for i in loop(count):
        gap = fast[i] - slow[i]
        # From the nearer end, as torch does, so that a tau of 1 copies exactly.
        slow[i] = where(tau < 0.5, slow[i] + gap * tau, fast[i] - gap * (1 - tau))
