"""The instructions that the kernel runs, and the records through which it is given its work.

Rows go through a tape in tiles of `LANES`, laid out [register, row]. So every operation, layer
norm included, is a vector operation over rows whatever a layer's width, and nothing is padded.
"""

from enum import IntEnum, auto

import numpy as np

LANES = 16
#: Tiles that go through a tape together: enough to pay for decoding, few enough for the cache.
TILES = 8


class Op(IntEnum):
    """An instruction writes the register `to` from the operands `a`, `b` and `c`."""

    # On the registers a, b and c. True is 1 and false is 0.
    ADD = auto()
    SUB = auto()
    MUL = auto()
    DIV = auto()
    LESS = auto()
    EQUAL = auto()
    WHERE = auto()
    COPY = auto()
    EXP = auto()
    EXPM1 = auto()
    LOG = auto()
    LOG1P = auto()
    SQRT = auto()
    TANH = auto()
    TRUNC = auto()
    REQUIRE = auto()  # a, but the member's work ends in a fault if b is false
    SCATTER = auto()  # `value` sums, each of those c registers from b whose index from a is its own

    # Sources.
    CONSTANT = auto()  # `value`
    SETTING = auto()  # the member's entry of setting a
    PARAMETER = auto()  # entry b of parameter a
    LIVE = auto()  # whether the lane holds a row of the batch
    LOAD = auto()  # a row of buffer a

    # Networks, and results.
    FORWARD = auto()  # call a, on the inputs from register b
    BACKWARD = auto()  # call a, with the outputs' gradients from b. Writes c first inputs' too
    STORE = auto()  # the registers from b, as a row of buffer a
    SUM = auto()  # add register b, over rows, to sum a
    GRADIENT = auto()  # add register c, over rows, to the gradient of entry b of parameter a

    # Once for each batch.
    PASS = auto()  # take all rows through the next a instructions, training span b, or all
    CLEAR = auto()  # the gradients in span a
    STEP = auto()  # optimizer a at setting `to`, its gradient over sum b and clipped to setting c
    FOLLOW = auto()  # move span a towards span b, by setting c
    REPORT = auto()  # sum b over sum c, to buffer a


#: The types that a buffer may have.
KINDS = ("float32", "float64", "int64", "int32", "int8", "uint8", "bool")
#: For an offset or an operand that is absent.
NONE = -1


def _record(integers: str, floats: str = "") -> np.dtype:
    fields = [(name, "i8") for name in integers.split()] + [(name, "f8") for name in floats.split()]
    return np.dtype(fields, align=True)


INSTRUCTION = _record("op to a b c", "value")
#: Rows of `width` entries. One that is `indexed` is read at the schedule's rows.
BUFFER = _record("address kind width indexed")
#: `weight` to `shift` are columns of the arena. `source`, `result` and `normed` are offsets in a
#: tile of activations, and the two slopes in a tile of gradients. `column` is where an output layer
#: lies among its call's outputs. A layer `joins` if a later one has the same source. Its last
#: `actions` inputs are the call's first ones, which lie in a tile right after its source.
LAYER = _record(
    "inputs outputs activation weight bias gain shift "
    "source result normed source_slope result_slope column joins actions"
)
#: One member's networks in one call. Its tiles of activations lie in the room at `offset`, `pitch`
#: apart; with a pitch of 0 they are not kept. Its inputs are `actions`, which go to `joint` in a
#: tile of activations and come from `joint_slope` in one of gradients, and then `features`.
NETWORK = _record("layers depth offset pitch slope_pitch features actions joint joint_slope")
#: Columns of the arena, and for an optimizer its state.
SPAN = _record("first width means squares steps step_count", "beta1 beta2 eps")
JOB = _record(
    # The addresses of tables: [instruction], [buffer], [span], [setting] of addresses,
    # [call, member] and [parameter, member].
    "code length buffers spans settings networks parameters "
    "members values grads columns "
    # Member m's batches have counts[m, :] rows. They follow each other from position firsts[m],
    # and `index`, if there is one, gives the row at each position.
    "updates counts firsts index "
    # If there are `stages`, they are the addresses of the jobs whose tapes each update runs.
    "stages "
    # The updates to make in this call.
    "first_update last_update "
    # Each thread has a room. Where its parts begin, and the size of a tile of registers.
    "threads rooms room_size sums sum_count slopes scratch pitch "
    # Threads count themselves in, and take the members in this order.
    "arrived order taken faulted"
)
