"""The kernel's entry. A thread takes one member at a time through all of its updates."""

import math
from typing import Any

from llvmlite import ir

from agilerl.cohort._fused.kernel.flow import as_long_as, cases, define, loop, when
from agilerl.cohort._fused.kernel.optimizer import adam, follow
from agilerl.cohort._fused.kernel.rows import Chunk, Member
from agilerl.cohort._fused.kernel.values import (
    LONG,
    Array,
    Record,
    Value,
    Variable,
    larger,
    smaller,
    where,
    write,
)
from agilerl.cohort._fused.layout import BUFFER, INSTRUCTION, JOB, LANES, NONE, SPAN, TILES, Op


def write_kernel(name: str) -> str:
    """The IR of `name(job)`, which takes the job's address."""
    module = ir.Module()
    with define(module, name, [LONG]) as (address,):
        job = Record(JOB, Value(address))
        with when((thread := _take(job, "arrived")) < job.threads):
            _run(job, Array.at(job.rooms) + thread * job.room_size)
    return str(module)


def _take(job: Record, counter: str) -> Value:
    """Read a counter and add 1 to it, as one step among threads."""
    return Value(write("atomic_rmw", "add", job.field(counter).pointer, LONG(1), "monotonic"))


def _run(job: Record, room: Array) -> None:
    turn = Variable(0)
    with as_long_as(lambda: turn.set(_take(job, "taken")) < job.members):
        number, faults = Array.at(job.order, LONG)[turn], Variable(0)
        position = Variable(Array.at(job.firsts, LONG)[number])
        for update in loop(job.last_update):
            batch = number * job.updates + update
            rows = Array.at(job.counts, LONG)[batch]
            with when((rows > 0) & (update >= job.first_update)):
                stage = Variable(job.location)
                with when(job.stages != 0):
                    stage.set(Array.at(job.stages, LONG)[update])
                member = Member(Record(JOB, stage), number, room)
                member.faults.set(faults)
                _update(member, batch, position, rows)
                faults.set(member.faults)
            position += rows
        with when(faults != 0):
            job.field("faulted")[0] = 1


def _update(member: Member, batch: Value, position: Value, rows: Value) -> None:
    """The whole tape, on one batch."""
    job, sums, counter = member.job, member.sums, Variable(0)
    for i in loop(job.sum_count):
        sums[i] = 0

    def unless_absent(operand: Value, read: Any, default: float) -> Value:
        value = Variable(default)
        with when(operand != NONE):
            value.set(read(operand))
        return value

    with as_long_as(lambda: (counter < job.length) & (member.faults == 0)):
        code = Record(INSTRUCTION, job.code, counter)
        counter += 1
        for op in cases(code.op, {op: op for op in Op if op >= Op.PASS}):
            match op:
                case Op.PASS:
                    first = unless_absent(code.b, lambda b: Record(SPAN, job.spans, b).first, 0)
                    width = unless_absent(code.b, lambda b: Record(SPAN, job.spans, b).width, 0)
                    trained = first, where(code.b == NONE, job.columns, first + width)
                    for done in loop(rows, step=TILES * LANES):
                        size = smaller(rows - done, TILES * LANES)
                        chunk = Chunk(member, position + done, size, trained)
                        for i in loop(code.a):
                            chunk.execute(Record(INSTRUCTION, job.code, counter + i))
                    counter += code.a
                case Op.REPORT:
                    results = Array.at(Record(BUFFER, job.buffers, code.a).address)
                    results[batch] = sums[code.b] / larger(sums[code.c], 1)
                case Op.CLEAR:
                    span = Record(SPAN, job.spans, code.a)
                    for i in loop(span.width // LANES):
                        member.grads.vectors(span.first)[i] = 0
                case Op.STEP:
                    adam(
                        *(Record(SPAN, job.spans, code.a), member.number),
                        *(member.values, member.grads),
                        unless_absent(code.b, lambda b: 1 / larger(sums[b], 1), 1.0),
                        member.setting(code.to),
                        unless_absent(code.c, member.setting, math.inf),
                    )
                case Op.FOLLOW:
                    slow, fast = (Record(SPAN, job.spans, each) for each in (code.a, code.b))
                    both = [member.values.vectors(span.first) for span in (slow, fast)]
                    follow(both[0], both[1], slow.width // LANES, member.setting(code.c))
