"""Threads take turns at a kernel's rows, from one atomic counter.

`prange` gives each thread a fixed share and then waits for all of them. When a capture or encoder thread holds a core,
each such wait lasts a time slice, some 8 ms. Here a thread that is late simply gets no rows.
"""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.extending import intrinsic, lower_builtin, models, register_model

from stream_sr.kernels.cpu.simd import Typed

NEXT, BUSY = 0, 1  # In the shared array: the first row not yet taken, and the threads that may hold rows.
Turns = np.ndarray


def new_turns() -> Turns:
    return np.zeros(2, np.intp)


class _Rows(types.SimpleIteratorType):
    def __init__(self) -> None:
        super().__init__("SharedRows", types.intp)


@register_model(_Rows)
class _RowsModel(models.StructModel):
    def __init__(self, manager: Any, rows: _Rows) -> None:
        addresses = [(name, types.CPointer(types.intp)) for name in ("shared", "row", "stop")]
        super().__init__(manager, rows, [*addresses, ("count", types.intp), ("chunk", types.intp)])


def _add(builder: Any, shared: Any, field: int, amount: Any) -> Any:
    return builder.atomic_rmw("add", builder.gep(shared, [amount.type(field)]), amount, "seq_cst")


@intrinsic
def share(_: Any, turns: Any, count: Any, chunk: Any) -> Typed:
    """This thread's part of range(count), `chunk` rows at a time. A kernel is one such loop, run to its end."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        rows, number = context.make_helper(builder, _Rows()), arguments[1].type
        rows.shared = context.make_array(turns)(context, builder, arguments[0]).data
        rows.row, rows.stop = (cgutils.alloca_once_value(builder, number(0)) for _ in range(2))
        rows.count, rows.chunk = arguments[1:]
        _add(builder, rows.shared, BUSY, number(1))
        return rows._getvalue()

    return _Rows()(turns, types.intp, types.intp), emit


@lower_builtin("iternext", _Rows)
@iternext_impl(RefType.UNTRACKED)
def _next_row(context: Any, builder: Any, signature: Any, arguments: Any, result: Any) -> None:
    rows = context.make_helper(builder, _Rows(), arguments[0])
    with builder.if_then(builder.icmp_signed("==", builder.load(rows.row), builder.load(rows.stop))):
        first = _add(builder, rows.shared, NEXT, rows.chunk)
        builder.store(first, rows.row)
        builder.store(builder.add(first, rows.chunk), rows.stop)
    row = builder.load(rows.row)
    builder.store(builder.add(row, row.type(1)), rows.row)
    more = builder.icmp_signed("<", row, rows.count)
    with builder.if_then(builder.not_(more)):
        _add(builder, rows.shared, BUSY, row.type(-1))
    result.set_valid(more)
    result.yield_(row)


@intrinsic
def busy_threads(_: Any, turns: Any) -> Typed:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        shared = context.make_array(turns)(context, builder, arguments[0]).data
        return builder.load_atomic(cgutils.gep_inbounds(builder, shared, BUSY), "acquire", 8)

    return types.intp(turns), emit
