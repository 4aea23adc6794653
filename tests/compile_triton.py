"""Builds every Triton kernel for the given GPU architectures, with no GPU. Needs a process without TRITON_INTERPRET.

python -m tests.compile_triton PRESET SCALE ARCHITECTURE...
"""

import sys

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.runtime.jit import mangle_type

from bench.parity import bind, make_cases
from stream_sr.kernels import cuda
from stream_sr.models.network import preset_architecture


def build(kernel, grid, *arguments, **constants):
    options = {name: constants.pop(name) for name in ("num_warps", "num_stages") if name in constants}
    signature = dict(zip(kernel.arg_names, map(mangle_type, arguments), strict=False))
    signature |= dict.fromkeys(constants, "constexpr")
    aligned = {(i,): [["tt.divisibility", 16]] for i, value in enumerate(arguments) if torch.is_tensor(value)}
    for architecture in sys.argv[3:]:
        target = GPUTarget("cuda", int(architecture), 32)
        built = triton.compile(ASTSource(kernel, signature, constants, aligned), target, options)
        print(kernel.__name__, architecture, len(built.asm["cubin"]), flush=True)


if __name__ == "__main__":
    cuda.common.launch = build
    cases = make_cases(32, 32, preset_architecture(sys.argv[1], int(sys.argv[2])), torch.device("cpu"))
    for name, each in cases.items():
        for arguments in each:
            bind(cuda, name, arguments)()
