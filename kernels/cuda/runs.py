"""Runs: a flat tuple of values for each thread, which lie side by side in memory."""

import triton
import triton.language as tl

from stream_sr.kernels.cuda.common import THREADS, Value

LONGEST_RUN_BITS = tl.constexpr(6)


@triton.jit
def minus(first: Value, second: Value, offset: Value) -> Value:
    """The same offset is taken from each difference."""
    result = ()  # type: tuple
    for k in tl.static_range(len(first)):
        result += (first[k] - second[k] - offset,)
    return result


@triton.jit
def _mask(inside: Value) -> Value:
    return (tl.full((THREADS,), True, tl.int1) & inside)[:, None]


@triton.jit
def write_run(first: Value, run: Value, inside: Value = True) -> None:
    """Stores each thread's values side by side. As one block, they go out in whole vectors."""
    count: tl.constexpr = len(run)
    k = tl.arange(0, triton.next_power_of_2(count))[None, :]
    parts = [value.to(first.dtype.element_ty) for value in run]  # type: Value
    for bit in tl.static_range(LONGEST_RUN_BITS - 1, -1, -1):
        if 1 << bit < count:
            pairs = ()  # type: tuple
            for i in tl.static_range(1 << bit):
                pairs += (tl.join(parts[i], parts[(i + (1 << bit)) % len(parts)]),)
            parts = pairs
    tl.store(first[:, None] + k, tl.reshape(parts[0], (THREADS, k.shape[1])), mask=_mask(inside) & (k < count))


@triton.jit
def read_run(first: Value, COUNT: tl.constexpr, inside: Value = True) -> Value:
    """The reverse of `write_run`, in float32. Triton would spread a load of over 128 bits across threads."""
    piece: tl.constexpr = min(COUNT & -COUNT, 128 // first.dtype.element_ty.primitive_bitwidth)
    run = ()  # type: tuple
    for start in tl.static_range(0, COUNT, piece):
        parts = [tl.load(first[:, None] + start + tl.arange(0, piece)[None, :], mask=_mask(inside), other=0.0)]
        for bit in tl.static_range(LONGEST_RUN_BITS):
            if 1 << bit < piece:
                halves = [tl.split(tl.reshape(part, (THREADS, part.shape[1] // 2, 2))) for part in parts]
                parts = [pair[0] for pair in halves] + [pair[1] for pair in halves]
        for i in tl.static_range(piece):
            run += (tl.reshape(parts[i], (THREADS,)).to(tl.float32),)
    return run
