"""numba intrinsics: in-place BLAS and LAPACK calls, and sort keys for a vectorised argmax."""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

for _library, _routine in [("blas", "syrk"), ("blas", "trsv"), ("lapack", "potrf")]:
    for _name in (f"s{_routine}", f"d{_routine}"):
        # Called by symbol, not by address, so that the kernels can be cached on disk.
        _address = get_cython_function_address(f"scipy.linalg.cython_{_library}", _name)
        binding.add_symbol(f"bvdask_{_name}", _address)

_intrinsic: Any = intrinsic  # Numba's annotation wrongly has callers pass the typing context.

INDEX_MASK = (1 << 20) - 1
"""The bits of a `pack_argmax_key` key that hold the index."""


@_intrinsic(prefer_literal=True)
def call_fortran(typing: Any, routine: Any, arguments: Any) -> Any:
    """Call a routine, named without its s or d, in the precision of its first array.

    Everything is passed by reference. A flag is given as the `ord` of its letter.
    """
    if not isinstance(routine, types.StringLiteral):
        return None
    real = next(type_.dtype for type_ in arguments if isinstance(type_, types.Array))
    symbol = f"bvdask_{'s' if real == types.float32 else 'd'}{routine.literal_value}"

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointers = []
        for type_, value in zip(arguments, cgutils.unpack_tuple(builder, values[1]), strict=True):
            if isinstance(type_, types.Array):
                pointer = context.make_array(type_)(context, builder, value).data
            else:
                c_type = real if isinstance(type_, types.Float) else types.int32
                value = context.cast(builder, value, type_, c_type)
                pointer = cgutils.alloca_once_value(builder, value)
            pointers.append(builder.bitcast(pointer, cgutils.voidptr_t))
        prototype = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(pointers))
        builder.call(cgutils.get_or_insert_function(builder.module, prototype, symbol), pointers)
        return context.get_dummy_value()

    return types.none(routine, arguments), codegen


@_intrinsic
def pack_argmax_key(typing: Any, value: Any, index: Any) -> Any:
    """Return an integer that sorts as `value` does, to 32 bits, with `index` in `INDEX_MASK`.

    The compiler vectorises a maximum of integers, but not an argmax of floats.
    """

    def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word = ir.IntType(64)
        bits = builder.bitcast(values[0], word)
        magnitude_if_negative = builder.lshr(builder.ashr(bits, word(63)), word(1))
        ordered = builder.xor(bits, magnitude_if_negative)
        return builder.or_(builder.and_(ordered, word(~INDEX_MASK)), values[1])

    return types.int64(types.float64, types.int64), codegen
