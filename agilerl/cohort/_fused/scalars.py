"""What a traced function computes for one row, as a graph of scalars, and its derivatives."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from agilerl.cohort._fused.layout import Op

# Nodes that are no instruction.
PART = "part"  # entry `data` of a node that has several: a loaded row, or a call's results
DETACH = "detach"  # its operand, without a gradient
MEAN = "mean"  # the sum over rows of its first operand, over that of its second
OTHER_ROW = "other row"  # anything that belongs to a row other than the one traced

_LINEAR = (Op.ADD, Op.SUB, Op.MUL, DETACH)
_FLAT = (Op.LESS, Op.EQUAL, Op.TRUNC, DETACH)  # no gradient passes


class Untraceable(Exception):
    """The function does something that a tape cannot. It runs in torch instead."""


@dataclass(eq=False, repr=False)
class Scalar:
    graph: "ScalarGraph"
    number: int  # higher than its operands'
    op: Op | str
    operands: tuple["Scalar", ...]
    data: Any
    per_row: bool  # or else it is the same in all of a member's rows
    differentiable: bool
    age: int | None  # how often the weights had changed when it read them, if it did

    def _with(op: Op, reflected: bool = False) -> Any:  # type: ignore[misc]
        def method(self: "Scalar", other: Any) -> Any:
            return self.graph.apply(op, *((other, self) if reflected else (self, other)))

        return method

    __add__, __radd__ = _with(Op.ADD), _with(Op.ADD, True)
    __sub__, __rsub__ = _with(Op.SUB), _with(Op.SUB, True)
    __mul__, __rmul__ = _with(Op.MUL), _with(Op.MUL, True)
    __truediv__, __rtruediv__ = _with(Op.DIV), _with(Op.DIV, True)
    __lt__, __gt__ = _with(Op.LESS), _with(Op.LESS, True)
    equals = _with(Op.EQUAL)

    def __neg__(self) -> "Scalar":
        return self * -1

    def where(self, then: Any, otherwise: Any) -> "Scalar":
        return self.graph.apply(Op.WHERE, self, then, otherwise)

    def through(self, op: Op) -> "Scalar":
        return self.graph.apply(op, self)

    def detach(self) -> "Scalar":
        return self.graph.apply(DETACH, self) if self.differentiable else self

    def is_constant(self, value: float) -> bool:
        return self.op == Op.CONSTANT and self.data == value


class ScalarGraph:
    """Equal nodes are one node."""

    #: More than this is slower to trace and to run than torch's loops.
    LIMIT = 20_000

    def __init__(self) -> None:
        self.nodes: list[Scalar] = []
        self._known: dict[Any, Scalar] = {}
        self.other_row = self.node(OTHER_ROW)

    def node(
        self,
        op: Op | str,
        operands: Sequence[Scalar] = (),
        data: Any = None,
        *,
        per_row: bool = False,
        differentiable: bool = False,
        age: int | None = None,
    ) -> Scalar:
        """The keywords say what the node is in itself, besides what its operands make it."""
        key = op, *operands, data, differentiable, age
        if (node := self._known.get(key)) is None:
            if len(self.nodes) == self.LIMIT:
                raise Untraceable(f"it computes over {self.LIMIT:,} numbers for each row")
            for operand in operands:
                per_row |= operand.per_row
                differentiable |= operand.differentiable and op not in _FLAT
                if operand.age is not None:
                    if age not in (None, operand.age):
                        raise Untraceable("it mixes outputs from before and after a step")
                    age = operand.age
            node = Scalar(
                self, len(self.nodes), op, tuple(operands), data, per_row, differentiable, age
            )
            self.nodes.append(self._known.setdefault(key, node))
        return node

    def lift(self, value: Any) -> Scalar:
        if isinstance(value, Scalar):
            return value
        return self.node(Op.CONSTANT, data=math.nan if value != value else float(value))

    def parts(self, node: Scalar, count: int) -> list[Scalar]:
        return [self.node(PART, [node], position) for position in range(count)]

    def mean(self, value: Scalar, weight: Scalar) -> Scalar:
        live, weight = self.node(Op.LIVE, per_row=True), weight.detach()
        return self.node(MEAN, [live.where(value * weight, 0), live * weight])

    def apply(self, op: Op | str, *values: Any) -> Scalar:
        operands = [self.lift(value) for value in values]
        if self.other_row in operands:
            if any(operand.per_row for operand in operands):
                raise Untraceable("it mixes rows other than by cohort.mean")
            return self.other_row
        if op in (Op.ADD, Op.MUL):
            for kept, dropped in operands, operands[::-1]:
                if dropped.is_constant(op == Op.MUL):
                    return kept
        if means := [operand for operand in operands if operand.op == MEAN]:
            return self._of_means(op, operands, means)
        return self.node(op, operands)

    def _of_means(self, op: Op | str, operands: list[Scalar], means: list[Scalar]) -> Scalar:
        """Sums and multiples of means over the same rows are means too."""
        factors = [operand for operand in operands if operand.op != MEAN]
        weights = {mean.operands[1] for mean in means}
        linear = len(factors) == (op == Op.MUL) and not any(f.per_row for f in factors)
        if not (op in _LINEAR and linear and len(weights) == 1):
            raise Untraceable("it computes with a mean over rows")
        terms = [each.operands[0] if each.op == MEAN else each for each in operands]
        return self.node(MEAN, [self.apply(op, *terms), *weights])


def ancestors(roots: Iterable[Scalar]) -> list[Scalar]:
    """These nodes and all that they are computed from, operands first."""
    found, waiting = set(), list(roots)
    while waiting:
        if (node := waiting.pop()) not in found:
            found.add(node)
            waiting += node.operands
    return sorted(found, key=lambda node: node.number)


#: From the gradient g of a result y, and its operands, to the operands' gradients.
_DERIVATIVES: dict[Op | str, Callable[..., tuple[Any, ...]]] = {
    Op.ADD: lambda g, y, a, b: (g, g),
    Op.SUB: lambda g, y, a, b: (g, -g),
    Op.MUL: lambda g, y, a, b: (g * b, g * a),
    Op.DIV: lambda g, y, a, b: (g / b, -g * y / b),
    Op.WHERE: lambda g, y, c, a, b: (0, c.where(g, 0), c.where(0, g)),
    Op.REQUIRE: lambda g, y, a, b: (g, 0),
    Op.EXP: lambda g, y, a: (g * y,),
    Op.EXPM1: lambda g, y, a: (g * (y + 1),),
    Op.LOG: lambda g, y, a: (g / a,),
    Op.LOG1P: lambda g, y, a: (g / (a + 1),),
    Op.SQRT: lambda g, y, a: (g / (y * 2),),
    Op.TANH: lambda g, y, a: (g * (1 - y * y),),
}


def differentiate(loss: Scalar, is_trained: Callable[[Scalar], bool]) -> list[Scalar]:
    """The nodes that add the gradient of `loss`, summed over rows, to the trained weights'.

    `is_trained` is asked about each call of a network and each parameter.
    """
    graph, nodes, needed = loss.graph, ancestors([loss]), set[Scalar]()
    for node in nodes:
        reads_weights = node.op in (Op.FORWARD, Op.PARAMETER) and is_trained(node)
        if node.differentiable and (reads_weights or not needed.isdisjoint(node.operands)):
            needed.add(node)
    slopes, effects = {loss: graph.lift(1)}, []
    for node in reversed(nodes):
        if node not in needed or node not in slopes:
            continue
        passed: Sequence[Any] = ()
        if node.op == PART:  # its call collects it
            passed = [0]
        elif node.op == Op.FORWARD:
            outputs = graph.parts(node, node.data.outputs)
            given = [graph.lift(slopes.get(output, 0)) for output in outputs]
            joined = node.data.joined  # an action's gradient need not pass through the encoder
            inputs = 0 if needed.isdisjoint(node.operands[:joined]) else joined
            inputs = inputs if needed.isdisjoint(node.operands[joined:]) else len(node.operands)
            effects.append(graph.node(Op.BACKWARD, [node, *given], inputs))
            passed = graph.parts(effects[-1], inputs)
        elif node.op == Op.PARAMETER:
            effects.append(graph.node(Op.GRADIENT, [slopes[node]], node.data))
        else:
            passed = _DERIVATIVES[node.op](slopes[node], node, *node.operands)
        for operand, slope in zip(node.operands, passed, strict=False):
            if operand in needed:
                slopes[operand] = graph.lift(slope) + slopes.get(operand, 0)
    return effects
