"""A linear layer, its layer norm and its activation, forwards and backwards."""

from collections.abc import Iterator

from agilerl.cohort import _graph
from agilerl.cohort._fused.kernel.flow import cases, either, loop, subroutine, when
from agilerl.cohort._fused.kernel.functions import ACTIVATIONS, Activation, sqrt
from agilerl.cohort._fused.kernel.matrices import product, transpose
from agilerl.cohort._fused.kernel.values import (
    Array,
    Record,
    Value,
    Variable,
    smaller,
    total,
    vector,
)
from agilerl.cohort._fused.layout import LANES, NONE, TILES

_ACTIVATIONS = dict(enumerate(ACTIVATIONS[name] for name in _graph.ACTIVATIONS))
#: Below this many inputs or outputs, a weight's gradient is quicker as dot products.
_NARROW = 6


def forward(layer: Record, values: Array, tile: Array) -> None:
    """Keeps what the activation is given or, with a norm, the normalised values and 1 / std."""
    _multiply(layer, values, tile)
    _activate(layer, values, tile)


@subroutine
def _multiply(layer: Record, values: Array, tile: Array) -> None:
    x, z, bias = tile.vectors(layer.source), tile.vectors(layer.normed), values + layer.bias

    def put(o: Value, result: Value) -> None:
        z[o] = result + bias[o]

    def terms() -> Iterator[tuple[Array, Value]]:
        return ((values + layer.weight + i, x[i]) for i in loop(layer.inputs))

    product(layer.outputs, terms, layer.inputs, put)


def _forms(layer: Record) -> Iterator[tuple[Activation, bool, bool]]:
    """Each activation, with and without a norm and its shift, gets loops without a branch."""
    for activation in cases(layer.activation, _ACTIVATIONS):
        for normed in either(layer.gain != NONE):
            for shifted in either(layer.shift != NONE) if normed else [False]:
                yield activation, normed, shifted


@subroutine
def _activate(layer: Record, values: Array, tile: Array) -> None:
    width, gain, shift = layer.outputs, values + layer.gain, values + layer.shift
    z, y = tile.vectors(layer.normed), tile.vectors(layer.result)
    mean, scale = Variable(vector(0)), Variable(vector(0))
    with when(layer.gain != NONE):
        # Both moments in one pass. Taken about the first unit, they do not cancel.
        origin, square = z[0], Variable(vector(0))
        for o in loop(width):
            x = z[o] - origin
            mean += x
            square += x * x
        offset = mean / width
        z[width] = scale.set(1 / sqrt(square / width - offset * offset + _graph.NORM_EPS))
        mean.set(origin + offset)
    for activation, normed, shifted in _forms(layer):
        for o in loop(width):
            x = z[o]
            if normed:
                z[o] = x = (x - mean) * scale
                x = x * gain[o] + shift[o] if shifted else x * gain[o]
            y[o] = activation.forward(x)


@subroutine
def _unactivate(layer: Record, values: Array, tile: Array, dy: Array, sums: Array) -> None:
    """One tile's gradient, back through the activation and the norm, in place.

    Adds the gradients of the bias, the gain and the shift to sums[feature, 3].
    """
    width, gain, shift = layer.outputs, values + layer.gain, values + layer.shift
    z, y = tile.vectors(layer.normed), tile.vectors(layer.result)
    mean, along = Variable(vector(0)), Variable(vector(0))
    for activation, normed, shifted in _forms(layer):
        for o in loop(width):
            x = kept = z[o]
            if normed:
                x = x * gain[o] + shift[o] if shifted else x * gain[o]
            g = activation.backward(dy[o], x, y[o])
            if normed:
                dy[o] = scaled = g * gain[o]
                mean += scaled
                along += scaled * kept
            else:
                dy[o] = g
                sums[3 * o] += g
            if shifted:  # a norm without a shift has a fixed gain
                sums[3 * o + 1] += g * kept
                sums[3 * o + 2] += g
    with when(layer.gain != NONE):
        centre, tilt, scale = mean / width, along / width, z[width]
        for o in loop(width):
            dy[o] = g = (dy[o] - centre - z[o] * tilt) * scale
            sums[3 * o] += g


@subroutine
def _pass_back(layer: Record, values: Array, slopes: Array, skipped: Value) -> None:
    dx, dz = slopes.vectors(layer.source_slope) + skipped, slopes.vectors(layer.result_slope)

    def put(i: Value, result: Value) -> None:
        for joins in either(layer.joins != 0):
            dx[i] = dx[i] + result if joins else result

    def terms() -> Iterator[tuple[Array, Value]]:
        weight = values + layer.weight + skipped
        return ((weight + o * layer.inputs, dz[o]) for o in loop(layer.outputs))

    product(layer.inputs - skipped, terms, 1, put)


@subroutine
def _add_weight_gradient(
    layer: Record, network: Record, dw: Array, x: Array, dz: Array, tiles: Value, flipped: Array
) -> None:
    inputs, width, pitch = layer.inputs, layer.outputs, network.pitch
    with when(smaller(inputs, width) < _NARROW):
        for o in loop(width):
            for i in loop(inputs):
                dot = Variable(vector(0))
                for t in loop(tiles):
                    dot += dz.vectors(t * network.slope_pitch)[o] * x.vectors(t * pitch)[i]
                dw[o * inputs + i] += total(dot)

    def put(o: Value, result: Value) -> None:
        dw.vectors(o * inputs + first)[0] += result

    def terms() -> Iterator[tuple[Array, Value]]:
        for t in loop(tiles):
            for lane in loop(LANES):
                yield dz + t * network.slope_pitch + lane, flipped.vectors()[t * LANES + lane]

    with when(smaller(inputs, width) >= _NARROW):
        for first in loop(inputs, step=LANES):
            for t in loop(tiles):
                transpose(flipped.vectors() + t * LANES, x.vectors(t * pitch) + first)
            # A last, narrow block spills into the weight's next row, where it must add zeros.
            for lane in loop(LANES, start=inputs - first):
                for row in loop(tiles * LANES):
                    flipped[row * LANES + lane] = 0
            product(width, terms, LANES, put)


def backward(
    layer: Record,
    network: Record,
    values: Array,
    grads: Array,
    activations: Array,
    slopes: Array,
    tiles: Value,
    scratch: Array,
    trained: Value,
    skipped: Value,
) -> None:
    """Add the layer's own gradients if it is `trained`, and its inputs' but the `skipped` first."""
    sums = scratch.vectors() + TILES * LANES
    for i in loop(3 * layer.outputs):
        sums[i] = 0
    for t in loop(tiles):
        tile, own = activations + t * network.pitch, slopes + t * network.slope_pitch
        _unactivate(layer, values, tile, own.vectors(layer.result_slope), sums)
        with when(skipped < layer.inputs):
            _pass_back(layer, values, own, skipped)
    with when(trained):
        for o in loop(layer.outputs):
            grads[layer.bias + o] += total(sums[3 * o])
            with when(layer.shift != NONE):
                grads[layer.gain + o] += total(sums[3 * o + 1])
                grads[layer.shift + o] += total(sums[3 * o + 2])
        dw, x, dz = grads + layer.weight, activations + layer.source, slopes + layer.result_slope
        _add_weight_gradient(layer, network, dw, x, dz, tiles, scratch)
