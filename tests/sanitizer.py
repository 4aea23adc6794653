"""Makes Triton's interpreter as unforgiving as a card.

The interpreter runs programs in turn, reads whatever memory a pointer names, and puts zeros where a load is masked off.
On a card those are a race, a fault and an undefined value.
"""

from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import numpy as np
import torch
from triton.runtime import interpreter

NOBODY, SEVERAL = -1, -2


class Memory:
    """One launch's tensors, and the program that has read and written each of their elements."""

    def __init__(self, tensors):
        owned = [each.data_ptr() + each.itemsize * offsets(each) for each in tensors if each.numel()]
        self.addresses = np.unique(np.concatenate(owned)).astype(np.uint64)
        self.readers, self.writers = np.full((2, len(self.addresses)), NOBODY)

    def touch(self, pointers, mask, writing):
        wanted = pointers.data[np.broadcast_to(mask.data, pointers.data.shape)]
        places = np.searchsorted(self.addresses, wanted).clip(max=len(self.addresses) - 1)
        assert np.array_equal(self.addresses[places], wanted), "an access lies outside the kernel's tensors"
        builder = interpreter.interpreter_builder
        program = np.ravel_multi_index(builder.grid_idx, builder.grid_dim)
        others = np.concatenate([self.writers[places], *[self.readers[places]] * writing])
        assert ((others == NOBODY) | (others == program)).all(), "two programs race for one address"
        if writing:
            self.writers[places] = program
        else:
            self.readers[places] = np.where(np.isin(self.readers[places], (NOBODY, program)), program, SEVERAL)


def offsets(tensor):
    grids = np.indices(tensor.shape, sparse=True)
    return np.ravel(sum(grid * stride for grid, stride in zip(grids, tensor.stride(), strict=True)))


@contextmanager
def sanitized():
    """Also fills new buffers with NaN, so that a value which no kernel wrote shows in the result."""
    builder, executor, launches = interpreter.InterpreterBuilder, interpreter.GridExecutor, []
    plain_run, plain_load, plain_store = executor.__call__, builder.create_masked_load, builder.create_masked_store

    def run(self, *arguments, **constants):
        launches[:] = [Memory([each for each in arguments if torch.is_tensor(each)])]
        plain_run(self, *arguments, **constants)

    def load(self, pointers, mask, other, *rest):
        launches[0].touch(pointers, mask, writing=False)
        assert other is not None or mask.data.all(), "a masked load has no value for what it leaves out"
        return plain_load(self, pointers, mask, other, *rest)

    def store(self, pointers, values, mask, *rest):
        launches[0].touch(pointers, mask, writing=True)
        return plain_store(self, pointers, values, mask, *rest)

    with ExitStack() as stack:
        stack.enter_context(patch.object(executor, "__call__", run))
        stack.enter_context(patch.multiple(builder, create_masked_load=load, create_masked_store=store))
        stack.callback(torch.use_deterministic_algorithms, torch.are_deterministic_algorithms_enabled())
        torch.use_deterministic_algorithms(True)
        yield
