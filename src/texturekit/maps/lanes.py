"""The inner loops of sliding histograms, written with LLVM's vectors. They check no index.

Windows that lie one above the other share most of their pixels. So each bin keeps `LANES` counts side by side, one for
each window of such a stack, and one instruction counts a pixel in them all. Numba does not vectorise loops so short.
"""

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

intrinsic: Any = extending.intrinsic  # Numba's own annotation makes callers pass `context`

LANES = 8
TERMS = 4  # functions of a count that are summed at once

_STATES = ir.VectorType(ir.IntType(32), LANES)
_SUMS = ir.VectorType(ir.IntType(64), TERMS)


def _starts(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """Return the arguments, with each array as the address of its first element."""
    return [
        context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
        for kind, value in zip(signature.args, values, strict=True)
    ]


def _row(builder: Any, start: Any, vector: Any, index: Any) -> Any:
    return builder.gep(builder.bitcast(start, vector.as_pointer()), [index])


@intrinsic
def count_run(
    context: Any, codes: Any, start: Any, step: Any, length: Any, changes: Any, states: Any, before: Any
) -> Any:
    """Count a run of codes. `changes`, `states` and `before` are uint32, and have `LANES` columns.

    For each i below `length`, with code = codes.flat[start + i * step]:

        before[i] = states[code]
        states[code] += changes[i]
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        codes, start, step, length, changes, states, before = _starts(context, builder, signature, values)
        with cgutils.for_range(builder, length) as loop:
            code = builder.load(builder.gep(codes, [builder.add(start, builder.mul(loop.index, step))]))
            place = _row(builder, states, _STATES, builder.zext(code, start.type))
            state = builder.load(place, align=4)
            change = builder.load(_row(builder, changes, _STATES, loop.index), align=4)
            builder.store(state, _row(builder, before, _STATES, loop.index), align=4)
            builder.store(builder.add(state, change), place, align=4)

    return types.void(codes, types.intp, types.intp, types.intp, changes, states, before), generate


@intrinsic
def add_steps(context: Any, before: Any, length: Any, shift: Any, steps: Any, sums: Any) -> Any:
    """Add each lane's steps to its sums. `steps` and `sums` are int64, and have `TERMS` columns.

    For each lane, and each i below `length`:

        sums[lane] += steps[before[lane * shift + i, lane] // TERMS]
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        before, length, shift, steps, sums = _starts(context, builder, signature, values)
        number = length.type
        places = [_row(builder, sums, _SUMS, number(lane)) for lane in range(LANES)]
        totals = [cgutils.alloca_once_value(builder, builder.load(place, align=8)) for place in places]
        with cgutils.for_range(builder, length) as loop:
            for lane, total in enumerate(totals):
                row = builder.add(builder.mul(shift, number(lane)), loop.index)
                cell = builder.add(builder.mul(row, number(LANES)), number(lane))
                state = builder.zext(builder.load(builder.gep(before, [cell])), number)
                step = builder.load(builder.bitcast(builder.gep(steps, [state]), _SUMS.as_pointer()), align=8)
                builder.store(builder.add(builder.load(total), step), total)
        for place, total in zip(places, totals, strict=True):
            builder.store(builder.load(total), place, align=8)

    return types.void(before, types.intp, types.intp, steps, sums), generate
