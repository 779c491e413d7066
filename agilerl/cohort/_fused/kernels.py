"""Forward, backward and Adam for dense networks, member after member, with no padding.

Rows of a batch go through a network in tiles of 16. A tile's activations are laid out
[feature, row], so every operation, layer norm included, is a vector operation over 16 rows
whatever a layer's width.
"""

import math

from numba import float32, float64, int64, void
from numpy import ndarray

from agilerl.cohort._fused.simd import (
    LANES,
    Pointer,
    Vector,
    absolute,
    at,
    floats,
    if_less,
    inlined,
    kernel,
    load,
    nearest,
    power_of_two,
    splat,
    sqrt,
    start,
    store,
    total,
    transpose,
)
from agilerl.cohort._graph import ACTIVATIONS, NORM_EPS

# The columns of a layer table. WEIGHT to SHIFT are offsets into a member's row of the arena, and
# SOURCE to NORMED are offsets into a tile. -1 stands for "none".
INPUTS, OUTPUTS, ACTIVATION, WEIGHT, BIAS, GAIN, SHIFT, SOURCE, RESULT, NORMED, COLUMN = range(11)
_RELU, _LEAKY_RELU, _ELU, _GELU, _TANH, _SIGMOID, _SOFTSIGN = (
    list(ACTIVATIONS).index(name)
    for name in ("ReLU", "LeakyReLU", "ELU", "GELU", "Tanh", "Sigmoid", "Softsign")
)

#: The backward pass takes this many rows at a time, so that it stays in the cache.
CHUNK = 128
#: The distance between features in a chunk. A power of two would make them share cache sets.
PITCH = CHUNK + LANES

_table, _counts, _rows, _batch = int64[:, :, ::1], int64[::1], float32[:, ::1], float32[:, :, ::1]


@inlined
def _exp(x: Vector) -> Vector:
    x = if_less(x, -87.0, -87.0, if_less(87.0, x, 87.0, x))
    whole = nearest(x * 1.4426950408889634)
    r = x - whole * 0.693359375 + whole * 2.1219444e-4  # ln 2, in two parts
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720))))))
    return series * power_of_two(whole)


@inlined
def _normal_cdf(x: Vector) -> Vector:
    """Abramowitz and Stegun 7.1.26, good to 1e-7."""
    t = 1 / (1 + absolute(x) * (0.3275911 / math.sqrt(2)))
    series = 1.421413741 + t * (-1.453152027 + t * 1.061405429)
    tail = 0.5 * t * (0.254829592 + t * (-0.284496736 + t * series)) * _exp(-0.5 * x * x)
    return if_less(x, 0, tail, 1 - tail)


@inlined
def _activate(kind: int, x: Vector) -> Vector:
    if kind == _RELU:
        return if_less(x, 0, 0, x)
    if kind == _LEAKY_RELU:
        return if_less(x, 0, 0.01 * x, x)
    if kind == _ELU:
        return if_less(x, 0, _exp(x) - 1, x)
    if kind == _GELU:
        return x * _normal_cdf(x)
    if kind == _TANH:
        return 1 - 2 / (_exp(2 * x) + 1)
    if kind == _SIGMOID:
        return 1 / (1 + _exp(0 - x))
    if kind == _SOFTSIGN:
        return x / (1 + absolute(x))
    return x


@inlined
def _slope(kind: int, x: Vector, y: Vector) -> Vector:
    """The derivative of y = activation(x)."""
    if kind == _RELU:
        return if_less(0, y, 1, 0)
    if kind == _LEAKY_RELU:
        return if_less(0, y, 1, 0.01)
    if kind == _ELU:
        return if_less(0, y, 1, y + 1)
    if kind == _GELU:
        return _normal_cdf(x) + x * _exp(-0.5 * x * x) * (1 / math.sqrt(2 * math.pi))
    if kind == _TANH:
        return 1 - y * y
    if kind == _SIGMOID:
        return y * (1 - y)
    if kind == _SOFTSIGN:
        return (1 - absolute(y)) * (1 - absolute(y))
    return splat(1)


@kernel(void(floats, int64, floats, int64, int64, floats, int64, int64, int64))
def _add_product(
    c: Pointer,
    c_row: int,
    a: Pointer,
    a_row: int,
    a_column: int,
    b: Pointer,
    b_row: int,
    rows: int,
    depth: int,
) -> None:
    """C[rows, 16] += A[rows, depth] @ B[depth, 16]. Each matrix is a pointer and its strides."""
    blocked = rows - rows % 4
    for r in range(0, blocked, 4):
        c0 = c1 = c2 = c3 = splat(0)
        for k in range(depth):
            column, x = at(a, r * a_row + k * a_column), load(b, k * b_row)
            c0 += column[0] * x
            c1 += column[a_row] * x
            c2 += column[2 * a_row] * x
            c3 += column[3 * a_row] * x
        out = at(c, r * c_row)
        store(out, 0, load(out, 0) + c0)
        store(out, c_row, load(out, c_row) + c1)
        store(out, 2 * c_row, load(out, 2 * c_row) + c2)
        store(out, 3 * c_row, load(out, 3 * c_row) + c3)
    for r in range(blocked, rows):
        c0 = splat(0)
        for k in range(depth):
            c0 += a[r * a_row + k * a_column] * load(b, k * b_row)
        store(c, r * c_row, load(c, r * c_row) + c0)


@kernel(void(_counts, floats, floats))
def _layer_forward(layer: ndarray, values: Pointer, tile: Pointer) -> None:
    """Linear, norm, activation. Keeps the normalised values, then 1 / std, for the way back."""
    inputs, width, kind = layer[INPUTS], layer[OUTPUTS], layer[ACTIVATION]
    z, y, bias = at(tile, layer[NORMED]), at(tile, layer[RESULT]), at(values, layer[BIAS])
    for o in range(width):
        store(z, o * LANES, splat(bias[o]))
    weight, source = at(values, layer[WEIGHT]), at(tile, layer[SOURCE])
    _add_product(z, LANES, weight, inputs, 1, source, LANES, width, inputs)
    normed, shifted = layer[GAIN] >= 0, layer[SHIFT] >= 0
    gain, shift = at(values, layer[GAIN]), at(values, layer[SHIFT])
    mean = scale = splat(0)
    if normed:
        for o in range(width):
            mean += load(z, o * LANES)
        mean = mean / width
        for o in range(width):
            centred = load(z, o * LANES) - mean
            scale += centred * centred
        scale = 1 / sqrt(scale / width + NORM_EPS)
        store(z, width * LANES, scale)
    for o in range(width):
        x = load(z, o * LANES)
        if normed:
            x = (x - mean) * scale
            store(z, o * LANES, x)
            x = x * gain[o] + (shift[o] if shifted else float32(0))
        store(y, o * LANES, _activate(kind, x))


@kernel(void(_table, _counts, _counts, _rows, _batch, _batch, _batch))
def forward(
    table: ndarray,
    depths: ndarray,
    rows: ndarray,
    values: ndarray,
    x: ndarray,
    tiles: ndarray,
    out: ndarray,
) -> None:
    """Fill out[member, column, row] from x[member, row, feature], for each member's rows.

    `tiles` is [member, tile, tile size] to keep everything for `backward`, or [1, 1, tile size].
    """
    for m in range(len(rows)):
        features = table[m, 0, INPUTS]
        for first in range(0, rows[m], LANES):
            t = (m % tiles.shape[0]) * tiles.shape[1] + (first // LANES) % tiles.shape[1]
            tile = at(start(tiles), t * tiles.shape[2])
            for f in range(features):
                store(tile, f * LANES, splat(0))
            for lane in range(min(LANES, rows[m] - first)):
                row = at(start(x), (m * x.shape[1] + first + lane) * x.shape[2])
                for f in range(features):
                    tile[f * LANES + lane] = row[f]
            for index in range(depths[m]):
                layer = table[m, index]
                _layer_forward(layer, at(start(values), m * values.shape[1]), tile)
                if layer[COLUMN] >= 0:
                    for o in range(layer[OUTPUTS]):
                        offset = (m * out.shape[1] + layer[COLUMN] + o) * out.shape[2] + first
                        store(start(out), offset, load(tile, layer[RESULT] + o * LANES))


@kernel(void(_counts, floats, floats, floats, floats, floats))
def _unactivate(
    layer: ndarray, values: Pointer, tile: Pointer, dy: Pointer, dz: Pointer, sums: Pointer
) -> None:
    """One tile's gradient, back through the activation and the norm, from dy to dz.

    Adds the gradients of the bias, the gain and the shift to sums[feature, 3, lane].
    """
    width, kind = layer[OUTPUTS], layer[ACTIVATION]
    z, y = at(tile, layer[NORMED]), at(tile, layer[RESULT])
    normed, shifted = layer[GAIN] >= 0, layer[SHIFT] >= 0
    gain, shift = at(values, layer[GAIN]), at(values, layer[SHIFT])
    mean = along = splat(0)
    for o in range(width):
        x = normal = load(z, o * LANES)
        if normed:
            x = x * gain[o] + (shift[o] if shifted else float32(0))
        g = load(dy, o * LANES) * _slope(kind, x, load(y, o * LANES))
        if normed:
            own = at(sums, 3 * o * LANES)
            store(own, LANES, load(own, LANES) + g * normal)
            store(own, 2 * LANES, load(own, 2 * LANES) + g)
            g *= gain[o]
            mean += g
            along += g * normal
        store(dz, o * PITCH, g)
    mean, along, scale = mean / width, along / width, load(z, width * LANES)
    for o in range(width):
        g = load(dz, o * PITCH)
        if normed:
            g = (g - mean - load(z, o * LANES) * along) * scale
            store(dz, o * PITCH, g)
        store(sums, 3 * o * LANES, load(sums, 3 * o * LANES) + g)


@kernel(void(_counts, floats, floats, floats, floats, int64, int64, int64, floats))
def _layer_backward(
    layer: ndarray,
    values: Pointer,
    grads: Pointer,
    tiles: Pointer,
    slopes: Pointer,
    size: int,
    count: int,
    to_source: int,
    scratch: Pointer,
) -> None:
    """Add one layer's gradients over `count` tiles, and pass the gradient on to its source."""
    inputs, width = layer[INPUTS], layer[OUTPUTS]
    flipped = scratch
    dz = at(flipped, CHUNK * LANES)
    sums = at(dz, width * PITCH)
    for i in range(3 * width):
        store(sums, i * LANES, splat(0))
    for t in range(count):
        own, dy = at(dz, t * LANES), at(slopes, t * size + layer[RESULT])
        _unactivate(layer, values, at(tiles, t * size), dy, own, sums)
        if to_source:
            dx = at(slopes, t * size + layer[SOURCE])
            _add_product(dx, LANES, at(values, layer[WEIGHT]), 1, inputs, own, PITCH, inputs, width)
    for o in range(width):
        grads[layer[BIAS] + o] += total(load(sums, 3 * o * LANES))
        if layer[SHIFT] >= 0:  # a norm without a shift has a fixed gain
            grads[layer[GAIN] + o] += total(load(sums, (3 * o + 1) * LANES))
            grads[layer[SHIFT] + o] += total(load(sums, (3 * o + 2) * LANES))
    for first in range(0, inputs, LANES):
        for t in range(count):
            source = at(tiles, t * size + layer[SOURCE] + first * LANES)
            transpose(at(flipped, t * LANES * LANES), source)
        # A last, narrow block spills into the weight's next row, where it must add zeros.
        for lane in range(inputs - first, LANES):
            for row in range(count * LANES):
                flipped[row * LANES + lane] = 0
        dw = at(grads, layer[WEIGHT] + first)
        _add_product(dw, inputs, dz, PITCH, 1, flipped, LANES, width, count * LANES)


@kernel(void(_table, _counts, _counts, _rows, _rows, _batch, _batch, _batch, _rows, float32[::1]))
def backward(
    table: ndarray,
    depths: ndarray,
    rows: ndarray,
    values: ndarray,
    grads: ndarray,
    tiles: ndarray,
    dout: ndarray,
    dx: ndarray,
    slopes: ndarray,
    scratch: ndarray,
) -> None:
    """Add to `grads` from dout[member, column, row], and fill `dx` unless it is empty.

    `slopes` is room for the gradients of one chunk's tiles, laid out as the tiles are.
    """
    size, to_input = tiles.shape[2], len(dx) > 0
    for m in range(len(rows)):
        features = table[m, 0, INPUTS]
        for first in range(0, rows[m], CHUNK):
            live = min(CHUNK, rows[m] - first)
            count = (live + LANES - 1) // LANES
            for t in range(count):
                tile = at(start(slopes), t * size)
                for f in range(features):
                    store(tile, f * LANES, splat(0))
                for index in range(depths[m]):
                    result, column = table[m, index, RESULT], table[m, index, COLUMN]
                    for o in range(table[m, index, OUTPUTS]):
                        store(tile, result + o * LANES, splat(0))
                        if column >= 0:
                            for lane in range(min(LANES, live - t * LANES)):
                                row = first + t * LANES + lane
                                tile[result + o * LANES + lane] = dout[m, column + o, row]
            for index in range(depths[m] - 1, -1, -1):
                _layer_backward(
                    table[m, index],
                    at(start(values), m * values.shape[1]),
                    at(start(grads), m * grads.shape[1]),
                    at(start(tiles), (m * tiles.shape[1] + first // LANES) * size),
                    start(slopes),
                    size,
                    count,
                    to_input or table[m, index, SOURCE] > 0,
                    start(scratch),
                )
            if to_input:
                for row in range(live):
                    for f in range(features):
                        dx[m, first + row, f] = slopes[row // LANES, f * LANES + row % LANES]


@kernel(
    void(
        _counts, _rows, _rows, int64, _rows, _rows, _rows, float32[::1], float32[::1], float64[::1]
    )
)
def adam(
    rows: ndarray,
    values: ndarray,
    grads: ndarray,
    first: int,
    means: ndarray,
    squares: ndarray,
    steps: ndarray,
    lr: ndarray,
    max_norm: ndarray,
    constants: ndarray,
) -> None:
    """Clip and step the members that have rows, over the columns that begin at `first`."""
    beta1, beta2, eps, width = constants[0], constants[1], constants[2], means.shape[1]
    for m in range(len(rows)):
        if rows[m] == 0:
            continue
        value = at(start(values), m * values.shape[1] + first)
        grad = at(start(grads), m * grads.shape[1] + first)
        mean, square = at(start(means), m * width), at(start(squares), m * width)
        clip = 1.0
        if max_norm[m] < math.inf:
            norm = splat(0)
            for i in range(0, width, LANES):
                norm += load(grad, i) * load(grad, i)
            clip = min(max_norm[m] / (math.sqrt(total(norm)) + 1e-6), 1.0)
        for i in range(steps.shape[1]):
            steps[m, i] += 1
        rate = lr[m] / (1 - beta1 ** steps[m, 0])
        correction = 1 / math.sqrt(1 - beta2 ** steps[m, 0])
        for i in range(0, width, LANES):
            g = load(grad, i) * clip
            new_mean = load(mean, i) + (g - load(mean, i)) * (1 - beta1)
            new_square = load(square, i) * beta2 + g * g * (1 - beta2)
            # A dead unit's moments would decay into denormals, which are slow.
            store(mean, i, if_less(absolute(new_mean), 1e-30, 0, new_mean))
            store(square, i, if_less(new_square, 1e-34, 0, new_square))
            change = rate * new_mean / (sqrt(new_square) * correction + eps)
            store(value, i, load(value, i) - change)
