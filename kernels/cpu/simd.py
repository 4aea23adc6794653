"""Float32 vectors of any fixed length for numba, which LLVM splits into the registers of whatever CPU it runs on.

LLVM vectorises plain loops along a row by itself, but not work on small tiles. Lengths are compile-time constants.
One that is not a power of two is slow to carry through a loop or a branch, where LLVM takes it apart.
Nothing here checks bounds: read near an edge through `tiles.patch`.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

NATIVE = 16 if binding.get_host_cpu_features().get("avx512f") else 8  # Lanes to work on at a time.
FLOAT, INT = ir.FloatType(), ir.IntType(32)
FAST = ("fast",)
Typed = tuple[Any, Callable[..., Any]] | None  # What an intrinsic gives numba: a signature and a code generator.
Vector = Any


class Lanes(types.Type):
    def __init__(self, count: int) -> None:
        self.count = count
        super().__init__(f"Lanes({count})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(FLOAT, lanes.count))


def primitive(define: Callable[..., Typed]) -> Any:
    return intrinsic(prefer_literal=True)(define)


def order(indices: np.ndarray) -> str:
    """Lane numbers as `permute` takes them: numba treats a string as a constant, and an array not."""
    return " ".join(map(str, indices.ravel()))


def _shuffle(builder: Any, first: Any, second: Any, indices: Any) -> Any:
    indices = [int(index) for index in indices]
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(INT, len(indices)), indices))


def emit_splat(builder: Any, scalar: Any, count: int) -> Any:
    single = builder.insert_element(ir.Constant(ir.VectorType(FLOAT, 1), None), scalar, INT(0))
    return _shuffle(builder, single, single, [0] * count)


def emit_load(builder: Any, address: Any, offset: Any, count: int) -> Any:
    return builder.load(
        builder.bitcast(builder.gep(address, [offset]), ir.VectorType(FLOAT, count).as_pointer()), align=4
    )


def emit_store(builder: Any, address: Any, offset: Any, vector: Any) -> None:
    builder.store(vector, builder.bitcast(builder.gep(address, [offset]), vector.type.as_pointer()), align=4)


def _call(builder: Any, name: str, returns: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(returns, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{arguments[-1].type.count}f32")
    return builder.call(function, arguments, fastmath=FAST)


@primitive
def pointer(_: Any, array: Any) -> Typed:
    """The address of an array's first element."""
    return types.CPointer(array.dtype)(array), lambda c, b, s, a: c.make_array(array)(c, b, a[0]).data


@primitive
def advance(_: Any, address: Any, offset: Any) -> Typed:
    return address(address, types.intp), lambda c, b, s, a: b.gep(a[0], [a[1]])


@primitive
def scratch(_: Any, count: Any) -> Typed:
    """Room for `count` floats on the stack, until the calling kernel returns."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        room = cgutils.alloca_once(builder, FLOAT, size=count.literal_value)
        room.align = 64
        return room

    return types.CPointer(types.float32)(count), emit


@primitive
def splat(_: Any, value: Any, count: Any) -> Typed:
    n = count.literal_value
    return Lanes(n)(types.float32, count), lambda c, b, s, a: emit_splat(b, a[0], n)


@primitive
def load(_: Any, address: Any, offset: Any, count: Any) -> Typed:
    n = count.literal_value
    return Lanes(n)(address, types.intp, count), lambda c, b, s, a: emit_load(b, a[0], a[1], n)


@primitive
def store(_: Any, address: Any, offset: Any, vector: Any) -> Typed:
    return types.void(address, types.intp, vector), lambda c, b, s, a: emit_store(b, *a)


@primitive
def load_tile(_: Any, address: Any, offset: Any, stride: Any, rows: Any, columns: Any) -> Typed:
    """A rectangle, row after row."""
    count = rows.literal_value * columns.literal_value

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        start, offset, stride = arguments[:3]
        offsets = (builder.add(offset, builder.mul(stride, stride.type(row))) for row in range(rows.literal_value))
        parts = [emit_load(builder, start, at, columns.literal_value) for at in offsets]
        while len(parts) > 1:
            pairs = zip(parts[::2], (parts + parts[-1:])[1::2], strict=True)
            parts = [_shuffle(builder, a, b, range(2 * a.type.count)) for a, b in pairs]
        return _shuffle(builder, parts[0], parts[0], range(count))

    return Lanes(count)(address, types.intp, types.intp, rows, columns), emit


@primitive
def store_tile(_: Any, address: Any, offset: Any, stride: Any, vector: Any, columns: Any) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        start, at, stride, value = arguments[:4]
        for lanes in np.arange(vector.count).reshape(-1, columns.literal_value):
            emit_store(builder, start, at, _shuffle(builder, value, value, lanes))
            at = builder.add(at, stride)

    return types.void(address, types.intp, types.intp, vector, columns), emit


@primitive
def permute(_: Any, vector: Any, lanes: Any) -> Typed:
    """The lanes listed by `order`, which may repeat or omit some."""
    indices = lanes.literal_value.split()
    return Lanes(len(indices))(vector, lanes), lambda c, b, s, a: _shuffle(b, a[0], a[0], indices)


@primitive
def pool(_: Any, vector: Any, width: Any, down: Any, across: Any) -> Typed:
    """A weighted sum for each square of a tile that is `width` lanes wide. Each axis's weights are from `order`."""
    weights = [[float(weight) for weight in axis.literal_value.split()] for axis in (down, across)]
    side = len(weights[0])

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = arguments[0]
        for factors, run in zip(weights, (width.literal_value, 1), strict=True):
            lanes = np.arange(value.type.count).reshape(-1, side, run)
            parts = [_shuffle(builder, value, value, lanes[:, k].ravel()) for k in range(side)]
            terms = [
                builder.fmul(p, ir.Constant(p.type, f), flags=FAST) for p, f in zip(parts, factors, strict=True) if f
            ]
            value = reduce(partial(builder.fadd, flags=FAST), terms)
        return value

    return Lanes(vector.count // side**2)(vector, width, down, across), emit


@primitive
def lane(_: Any, vector: Any, index: Any) -> Typed:
    return types.float32(vector, types.intp), lambda c, b, s, a: b.extract_element(*a)


@primitive
def total(_: Any, vector: Any) -> Typed:
    return types.float32(vector), lambda c, b, s, a: _call(b, "vector.reduce.fadd", FLOAT, FLOAT(0), a[0])


@primitive
def sqrt(_: Any, vector: Any) -> Typed:
    return vector(vector), lambda c, b, s, a: _call(b, "sqrt", a[0].type, a[0])


@primitive
def absolute(_: Any, vector: Any) -> Typed:
    return vector(vector), lambda c, b, s, a: _call(b, "fabs", a[0].type, a[0])


@primitive
def flip(_: Any, vector: Any, signs: Any) -> Typed:
    """Negate the lanes in which `signs` is negative, without using the multipliers."""
    bits = ir.VectorType(INT, vector.count)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values, sign = (builder.bitcast(argument, bits) for argument in arguments)
        return builder.bitcast(builder.xor(values, builder.and_(sign, ir.Constant(bits, -(2**31)))), arguments[0].type)

    return vector(vector, signs), emit


def _define(function: Any, emit: Callable[[Any, Any, Any], Any]) -> None:
    """Make a function or operator work lane by lane on two vectors, or on a vector and a number."""

    @type_callable(function)
    def _(context: Any) -> Any:
        return lambda left, right: next((kind for kind in (left, right) if isinstance(kind, Lanes)), None)

    def lower(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes = signature.return_type
        vectors = [
            value
            if kind == lanes
            else emit_splat(builder, context.cast(builder, value, kind, types.float32), lanes.count)
            for value, kind in zip(arguments, signature.args, strict=True)
        ]
        return emit(builder, *vectors)

    for kinds in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
        lower_builtin(function, *kinds)(lower)


_define(operator.add, lambda b, x, y: b.fadd(x, y, flags=FAST))
_define(operator.sub, lambda b, x, y: b.fsub(x, y, flags=FAST))
_define(operator.mul, lambda b, x, y: b.fmul(x, y, flags=FAST))
_define(operator.truediv, lambda b, x, y: b.fdiv(x, y, flags=FAST))
_define(min, lambda b, x, y: b.select(b.fcmp_ordered("<", x, y), x, y))
_define(max, lambda b, x, y: b.select(b.fcmp_ordered(">", x, y), x, y))
