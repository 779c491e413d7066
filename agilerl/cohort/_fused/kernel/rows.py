"""The instructions that work on rows: up to `TILES` tiles of one member's batch at a time."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from llvmlite import ir

from agilerl.cohort._fused.kernel import dense
from agilerl.cohort._fused.kernel.flow import cases, either, loop, when
from agilerl.cohort._fused.kernel.functions import exp, expm1, log, log1p, sqrt, tanh, truncated
from agilerl.cohort._fused.kernel.values import (
    DOUBLE,
    FLOAT,
    LONG,
    Array,
    Record,
    Value,
    Variable,
    convert,
    from_lanes,
    smaller,
    total,
    vector,
    where,
    write,
)
from agilerl.cohort._fused.layout import BUFFER, KINDS, LANES, LAYER, NETWORK, NONE, Op

#: Each operation on registers, and how many it takes.
_ARITHMETIC: dict[Op, tuple[Callable[..., Value], int]] = {
    Op.ADD: (operator.add, 2),
    Op.SUB: (operator.sub, 2),
    Op.MUL: (operator.mul, 2),
    Op.DIV: (operator.truediv, 2),
    Op.LESS: (lambda a, b: where(a < b, 1, 0), 2),
    Op.EQUAL: (lambda a, b: where(a == b, 1, 0), 2),
    Op.WHERE: (lambda a, b, c: where(a == 0, c, b), 3),
    Op.COPY: (lambda a: a, 1),
    Op.REQUIRE: (lambda a: a, 1),
    Op.EXP: (exp, 1),
    Op.EXPM1: (expm1, 1),
    Op.LOG: (log, 1),
    Op.LOG1P: (log1p, 1),
    Op.SQRT: (sqrt, 1),
    Op.TANH: (tanh, 1),
    Op.TRUNC: (truncated, 1),
}
_TYPES = {"float32": FLOAT, "float64": DOUBLE, "int64": LONG, "int32": ir.IntType(32)}


def _copy(target: Array, source: Array, count: Value) -> None:
    for i in loop(count):
        target[i] = source[i]


@dataclass
class Member:
    """One member, in the hands of one thread."""

    job: Record
    number: Value
    room: Array  # the thread's own memory, which begins with the tiles of registers

    def __post_init__(self) -> None:
        row = self.number * self.job.columns
        self.values, self.grads = Array.at(self.job.values) + row, Array.at(self.job.grads) + row
        self.sums, self.faults = self.room + self.job.sums, Variable(0)

    def setting(self, number: Value) -> Value:
        return Array.at(Array.at(self.job.settings, LONG)[number])[self.number]

    def column(self, parameter: Value) -> Value:
        return Array.at(self.job.parameters, LONG)[parameter * self.job.members + self.number]

    def network(self, call: Value) -> Record:
        return Record(NETWORK, self.job.networks, call * self.job.members + self.number)


class Chunk:
    """`rows` rows from a `position` in the schedule. Only the arena's `trained` columns learn."""

    def __init__(
        self, member: Member, position: Value, rows: Value, trained: tuple[Value, Value]
    ) -> None:
        self.member, self.job, self.room = member, member.job, member.room
        self.position, self.rows, self.trained = position, rows, trained
        self.tiles = (rows + LANES - 1) // LANES

    def execute(self, code: Record) -> None:
        member = self.member
        for op in cases(code.op, {op: op for op in Op if op < Op.PASS}):
            if op in _ARITHMETIC:
                compute, count = _ARITHMETIC[op]
                for tile in self._tiles():
                    operands = [tile.vectors(each)[0] for each in (code.a, code.b, code.c)[:count]]
                    tile.vectors(code.to)[0] = compute(*operands)
            match op:
                case Op.REQUIRE:
                    member.faults += where(self._sum(code.b) == self.tiles * LANES, 0, 1)
                case Op.SCATTER:
                    self._scatter(code)
                case Op.CONSTANT:
                    self._fill(code.to, code.value)
                case Op.SETTING:
                    self._fill(code.to, member.setting(code.a))
                case Op.PARAMETER:
                    self._fill(code.to, member.values[member.column(code.a) + code.b])
                case Op.LIVE:
                    lanes = from_lanes(range(LANES))
                    for t in loop(self.tiles):
                        live = where(lanes < self.rows - t * LANES, 1, 0)
                        self._tile(t).vectors(code.to)[0] = live
                case Op.LOAD:
                    self._load(Record(BUFFER, self.job.buffers, code.a), code.to)
                case Op.FORWARD:
                    self._forward(member.network(code.a), code)
                case Op.BACKWARD:
                    self._backward(member.network(code.a), code)
                case Op.STORE:
                    self._store(Record(BUFFER, self.job.buffers, code.a), code.b)
                case Op.SUM:
                    member.sums[code.a] += self._sum(code.b)
                case Op.GRADIENT:
                    member.grads[member.column(code.a) + code.b] += self._sum(code.c)

    def _tile(self, number: Value) -> Array:
        return self.room + number * self.job.pitch

    def _tiles(self) -> Iterator[Array]:
        return map(self._tile, loop(self.tiles))

    def _fill(self, register: Value, number: Value) -> None:
        for tile in self._tiles():
            tile.vectors(register)[0] = number

    def _sum(self, register: Value) -> Value:
        lanes = Variable(vector(0))
        for tile in self._tiles():
            lanes += tile.vectors(register)[0]
        return total(lanes)

    def _scatter(self, code: Record) -> None:
        width = Value(convert(code.value, LONG))
        for tile in self._tiles():
            sums, index, terms = tile + code.to, tile + code.a, tile + code.b
            for i in loop(width):
                sums.vectors()[i] = 0
            for i in loop(code.c * LANES):
                for fits in either((index[i] >= 0) & (index[i] < width)):
                    if fits:
                        sums[Value(convert(index[i], LONG)) * LANES + i % LANES] += terms[i]
                    else:
                        self.member.faults += 1

    def _load(self, buffer: Record, to: Value) -> None:
        """Lanes past the batch's end repeat its last row, so they are as finite as it is."""
        starts = Array(write("bitcast", (self.room + self.job.scratch).pointer, LONG.as_pointer()))
        for indexed in either((buffer.indexed != 0) & (self.job.index != 0)):
            for lane in loop(self.tiles * LANES):
                position = self.position + smaller(lane, self.rows - 1)
                row = Array.at(self.job.index, LONG)[position] if indexed else position
                starts[lane] = row * buffer.width
        for kind in cases(buffer.kind, dict(enumerate(KINDS))):
            source = Array.at(buffer.address, _TYPES.get(kind, ir.IntType(8)))
            for t in loop(self.tiles):
                for column in loop(buffer.width):
                    entries = [source[starts[t * LANES + lane] + column] for lane in range(LANES)]
                    if kind in ("uint8", "bool"):
                        entries = [Value(write("zext", entry.read(), LONG)) for entry in entries]
                    self._tile(t).vectors(to)[column] = from_lanes(entries)

    def _store(self, buffer: Record, register: Value) -> None:
        for whole in either(buffer.kind == KINDS.index("int64")):
            target = Array.at(buffer.address, LONG if whole else FLOAT)
            for lane in loop(self.rows):
                source = self._tile(lane // LANES) + register + lane % LANES
                for column in loop(buffer.width):
                    target[(self.position + lane) * buffer.width + column] = source[column * LANES]

    def _forward(self, network: Record, code: Record) -> None:
        for t in loop(self.tiles):
            registers, tile = self._tile(t), self.room + network.offset + t * network.pitch
            inputs = registers.vectors(code.b)
            _copy(tile.vectors(network.joint), inputs, network.actions)
            _copy(tile.vectors(), inputs + network.actions, network.features)
            for depth in loop(network.depth):
                layer = Record(LAYER, network.layers, depth)
                dense.forward(layer, self.member.values, tile)
                with when(layer.column != NONE):
                    outputs = registers.vectors(code.to + layer.column)
                    _copy(outputs, tile.vectors(layer.result), layer.outputs)

    def _trains(self, layer: Record) -> Value:
        return (self.trained[0] <= layer.weight) & (layer.weight < self.trained[1])

    def _backward(self, network: Record, code: Record) -> None:
        """As far back as a layer is trained, or reads an input whose gradient is wanted."""
        slopes, whole = self.room + self.job.slopes, code.c > network.actions
        layers = Variable(0)
        for done in loop(network.depth):
            layer = Record(LAYER, network.layers, network.depth - 1 - done)
            wanted = whole | self._trains(layer) | ((code.c != 0) & (layer.actions != 0))
            layers.set(where(wanted, done + 1, layers))
        for done in loop(layers):
            lowest = Record(LAYER, network.layers, network.depth - layers)
            layer = Record(LAYER, network.layers, network.depth - 1 - done)
            for t in loop(where(layer.column != NONE, self.tiles, 0)):
                own = slopes.vectors(t * network.slope_pitch + layer.result_slope)
                _copy(own, self._tile(t).vectors(code.b + layer.column), layer.outputs)
            unwanted = layer.inputs - where(code.c != 0, layer.actions, 0)
            dense.backward(
                *(layer, network, self.member.values, self.member.grads),
                *(self.room + network.offset, slopes, self.tiles, self.room + self.job.scratch),
                trained=self._trains(layer),
                skipped=where(whole | (layer.source >= lowest.result), 0, unwanted),
            )
        for t in loop(where(code.c != 0, self.tiles, 0)):
            inputs, own = self._tile(t).vectors(code.to), slopes + t * network.slope_pitch
            _copy(inputs, own.vectors(network.joint_slope), network.actions)
            _copy(inputs + network.actions, own.vectors(), where(whole, network.features, 0))
            # An encoder may be narrower than others'.
            for unused in loop(code.c, start=network.actions + network.features):
                inputs[unused] = 0
