"""The inner loop of a convolution, written with LLVM's vectors.

Numba vectorises only an innermost loop, so it would load and store each sum once for every tap. Here the sums of a
run of voxels stay in registers while the loop goes over the taps. Every voxel goes through the same instructions, so
equal neighbourhoods give equal bits.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 32  # voxels in a run: enough independent sums to keep the processor busy, and few enough for its registers
_FUSED = ("contract",)  # a product and a sum may be one instruction


def _run_of_sums(lanes: int, of_differences: bool) -> Callable[..., None]:
    """Return a function for kernels that sets `lanes` sums in a flat float64 array. It checks no index.

    For each i below `lanes`:

        out[to + i] = sum(weights[k] * source[at + i + offsets[k]])

    With `of_differences`, source[at + i] is first taken from each value.
    """
    vector = ir.VectorType(ir.DoubleType(), lanes)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def array(position: int) -> Any:
            return context.make_array(signature.args[position])(context, builder, values[position])

        def run_at(numbers: Any, index: Any) -> Any:
            return builder.bitcast(builder.gep(numbers.data, [index]), vector.as_pointer())

        def repeated(number: Any) -> Any:
            first = builder.insert_element(vector(None), number, ir.IntType(32)(0))
            return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), lanes)(None))

        source, offsets, weights, out = map(array, (0, 2, 3, 4))
        at, to = values[1], values[5]
        centre = builder.load(run_at(source, at), align=8)
        sums = cgutils.alloca_once_value(builder, vector(None))
        with cgutils.for_range(builder, weights.nitems) as tap:
            offset = builder.load(builder.gep(offsets.data, [tap.index]))
            weight = builder.load(builder.gep(weights.data, [tap.index]))
            value = builder.load(run_at(source, builder.add(at, offset)), align=8)
            if of_differences:
                value = builder.fsub(value, centre)
            term = builder.fmul(repeated(weight), value, flags=_FUSED)
            builder.store(builder.fadd(builder.load(sums), term, flags=_FUSED), sums)
        builder.store(builder.load(sums), run_at(out, to), align=8)

    def declare(context: Any, source: Any, at: Any, offsets: Any, weights: Any, out: Any, to: Any) -> Any:
        return types.void(source, types.intp, offsets, weights, out, types.intp), generate

    return intrinsic(declare)


weigh_values = _run_of_sums(LANES, of_differences=False)
weigh_differences = _run_of_sums(LANES // 2, of_differences=True)  # the centres take half of the registers
