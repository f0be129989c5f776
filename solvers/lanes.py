"""Eight numbers side by side in one register, for the kernels' innermost loops, which are too short to vectorise.

Lanes can be indexed, added, multiplied by each other, and multiplied by a number on their left. Places count through a
C-contiguous array as if it were flat, and are not checked. Outside a kernel lanes are NumPy arrays.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.extending import models, overload, register_model

from sar2map.solvers.compute import Array

LANES = 8
intrinsic: Callable[[Any], Any] = extending.intrinsic  # its stubs keep the first parameter, which callers leave out


def load(array: Array, place: int) -> Array:
    return array.ravel()[place : place + LANES].copy()


def store(array: Array, place: int, lanes: Array) -> None:
    array.ravel()[place : place + LANES] = lanes


class _Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"lanes({dtype})")


@register_model(_Lanes)
class _Register(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: _Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), LANES))


def _pointer(context: Any, builder: Any, array: Any, values: Any) -> Any:
    first = builder.gep(context.make_array(array)(context, builder, values[0]).data, [values[1]])
    return builder.bitcast(first, context.get_value_type(_Lanes(array.dtype)).as_pointer())


@intrinsic
def _load(_: Any, array: Any, place: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_pointer(context, builder, array, values), align=1)

    return (_Lanes(array.dtype)(array, types.intp), emit) if array.layout == "C" else None


@intrinsic
def _store(_: Any, array: Any, place: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        builder.store(values[2], _pointer(context, builder, array, values), align=1)

    return (types.none(array, types.intp, _Lanes(array.dtype)), emit) if array.layout == "C" else None


@intrinsic
def _lane(_: Any, lanes: Any, index: Any) -> Any:
    return lanes.dtype(lanes, types.intp), lambda _, builder, __, values: builder.extract_element(*values)


def _define(symbols: Any, instruction: str) -> None:
    @intrinsic
    def apply(_: Any, one: Any, other: Any) -> Any:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            left, right = values
            if not isinstance(one, _Lanes):
                number, left = context.cast(builder, left, one, other.dtype), right
                for lane in range(LANES):
                    left = builder.insert_element(left, number, ir.IntType(32)(lane))
            return getattr(builder, instruction)(left, right, flags=("contract",))

        return other(one, other), emit

    for symbol in symbols:
        overload(symbol)(lambda a, b: (lambda a, b: apply(a, b)) if isinstance(b, _Lanes) else None)


overload(load)(lambda array, place: lambda array, place: _load(array, place))
overload(store)(lambda array, place, lanes: lambda array, place, lanes: _store(array, place, lanes))
overload(operator.getitem)(lambda a, b: (lambda a, b: _lane(a, b)) if isinstance(a, _Lanes) else None)
_define((operator.add, operator.iadd), "fadd")
_define((operator.mul,), "fmul")
