"""Compiles a frame's Triton kernels as a card would, with no card, and counts the work in their machine code.

python -m bench.offline [--preset balanced] [--scale 2] [--size 1080 1920] [--layout yuv] [--architecture 90]

These are counts, not times. A loop's body counts once. It needs a process without TRITON_INTERPRET.
"""

import argparse
import math
import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
import triton
from triton.backends.compiler import GPUTarget

from stream_sr import kernels
from stream_sr.frames import Layout
from stream_sr.kernels import cuda
from stream_sr.methods.fusion import Fusion
from stream_sr.pipeline import Pipeline
from stream_sr.settings import PRESETS, SCALES, Settings

META = torch.device("meta")  # Its tensors have shapes and no values: any read of one raises.


@dataclass(frozen=True)
class Launch:
    kernel: Any
    grid: tuple[int, ...]
    arguments: tuple
    constants: dict[str, Any]


@dataclass(frozen=True)
class Code:
    instructions: int
    loads: int  # From device memory or its caches.
    registers: int
    spilled_bytes: int


def launches(settings: Settings, size: tuple[int, int], layout: str = "yuv", frames: int = 1) -> list[list[Launch]]:
    """What each frame asks of the card. `layout` is "yuv" for planar 4:2:0, or "rgb" for packed colours."""

    def planes(scale: int) -> list[torch.Tensor]:
        height, width = (scale * side for side in size)
        if layout == "rgb":
            return [torch.empty(height, width, 3, dtype=torch.uint8, device=META).permute(2, 0, 1)]
        return [torch.empty(1, -(-height // k), -(-width // k), dtype=torch.uint8, device=META) for k in (1, 2, 2)]

    def note(kernel: Any, grid: tuple[int, ...]) -> Callable[..., None]:
        return lambda *arguments, **constants: noted[-1].append(Launch(kernel, grid, arguments, constants))

    noted: list[list[Launch]] = []
    inputs, outputs = planes(1), planes(settings.scale)
    shapes = Layout(tuple(plane.shape for plane in inputs), torch.uint8, 255, offsets=((0, 0),) * (len(inputs) - 1))
    with (
        kernels.using(cuda),
        patch.object(triton.KernelInterface, "__getitem__", note),
    ):
        method = Fusion(settings, META)
        pipeline = Pipeline(method, shapes, settings, META, method.stopwatch)
        for _ in range(frames):
            noted.append([])
            pipeline(inputs, outputs)
    return noted


def build(launch: Launch, architecture: int) -> Any:
    """Through Triton's own launch path, which specialises a kernel on its sizes and alignments."""
    card = SimpleNamespace(
        get_current_device=lambda: architecture,
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", architecture, 32),
    )
    triton.runtime.driver.set_active(card)
    return launch.kernel.warmup(*launch.arguments, grid=launch.grid, **launch.constants)


@cache
def inspect(cubin: bytes) -> Code:
    with tempfile.NamedTemporaryFile() as file:
        file.write(cubin)
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-sass", "--dump-resource-usage", file.name]
        text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    names = [name for name in re.findall(r"/\*[0-9a-f]{4,}\*/\s+(?:@\S+ )?([A-Z0-9]+)", text) if name != "NOP"]
    used = dict(re.findall(r"(REG|STACK):(\d+)", text))
    return Code(len(names), sum(name.startswith("LDG") for name in names), int(used["REG"]), int(used["STACK"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--preset", choices=PRESETS, default="balanced")
    parser.add_argument("--scale", choices=SCALES, type=int, default=2)
    parser.add_argument("--size", nargs=2, type=int, default=[1080, 1920], metavar=("HEIGHT", "WIDTH"))
    parser.add_argument("--layout", choices=["yuv", "rgb"], default="yuv")
    parser.add_argument("--architecture", type=int, default=90)
    options = parser.parse_args()
    (frame,) = launches(Settings(preset=options.preset, scale=options.scale), options.size, options.layout)
    rows = defaultdict(list)
    for launch in frame:
        built = build(launch, options.architecture)
        warps = math.prod(launch.grid) * built.metadata.num_warps
        rows[launch.kernel.__name__].append((warps, inspect(built.asm["cubin"]), built.metadata.shared))
    rows["all"] = [run for runs in rows.values() for run in runs]
    print(f"sm_{options.architecture}, Triton {triton.__version__}; instructions and loads in millions, by the warp")
    print("| Kernel | Launches | Instructions | Loads | Registers | Spilled bytes | Shared bytes |")
    for name, runs in rows.items():
        instructions = sum(warps * code.instructions for warps, code, _ in runs) / 1e6
        loads = sum(warps * code.loads for warps, code, _ in runs) / 1e6
        most = map(max, zip(*((code.registers, code.spilled_bytes, shared) for _, code, shared in runs), strict=True))
        print(f"| {name} | {len(runs)} | {instructions:.1f} | {loads:.2f} | {' | '.join(map(str, most))} |")


if __name__ == "__main__":
    main()
