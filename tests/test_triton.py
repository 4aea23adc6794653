"""What can be proved of the Triton kernels with no card: in their interpreter, and from the code built for one."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest
import torch

triton = pytest.importorskip("triton", reason="Triton is only built for Linux")

import triton.language as tl  # noqa: E402

from bench import offline  # noqa: E402
from stream_sr.kernels import cuda  # noqa: E402
from stream_sr.selfcheck import SIDE_PX  # noqa: E402
from stream_sr.settings import Settings  # noqa: E402

SHARED_BYTES = 99 * 1024  # For one program on sm_86 and sm_89, the least of any card since Ampere.


@pytest.mark.parametrize("layout", ["yuv", "rgb"])
@pytest.mark.parametrize("preset", ["fast", "balanced", "quality"])
def test_a_frame_never_reads_a_device_value_on_the_host(preset, layout):
    """Every frame also makes the same launches, as a CUDA graph needs."""
    first, second = offline.launches(Settings(preset=preset), (50, 70), layout, frames=2)
    assert len(first) > 20
    assert [(each.kernel, each.grid, each.constants) for each in first] == [
        (each.kernel, each.grid, each.constants) for each in second
    ]


def builds(settings, size, architecture):
    built = [offline.build(launch, architecture) for launch in offline.launches(settings, size, "rgb")[0]]
    return {each.hash: (each.name, offline.inspect(each.asm["cubin"]), each.metadata.shared) for each in built}


@pytest.fixture(scope="module")
def compiler():
    """Runs `builds` in a process that does not interpret."""
    with pytest.MonkeyPatch.context() as environment:
        environment.delenv("TRITON_INTERPRET", raising=False)
        pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        pool.submit(int).result()
    with pool:
        yield lambda *arguments: pool.submit(builds, *arguments).result()


@pytest.mark.parametrize("architecture", [80, 90])
def test_every_kernel_compiles_and_fits_a_card(compiler, architecture):
    usual, wide = (
        compiler(each, (1080, 1920), architecture) for each in (Settings(), Settings(scale=3, preset="quality"))
    )
    sources = "".join(path.read_text() for path in Path(cuda.__file__).parent.glob("*.py"))
    assert {name for name, _, _ in wide.values()} == set(re.findall(r"common\.launch\(\s*(\w+)", sources))
    assert max(shared for _, _, shared in (usual | wide).values()) <= SHARED_BYTES
    assert not [name for name, code, _ in usual.values() if code.spilled_bytes]


@pytest.mark.parametrize("size", [(1080, 1920), (1, 1), (481, 642)], ids=str)
def test_any_size_runs_the_code_that_the_self_check_passed(compiler, size):
    """Packing is built for each arrangement of strides."""
    checked, used = (compiler(Settings(), each, 90) for each in ((SIDE_PX, SIDE_PX), size))
    assert {used[key][0] for key in used.keys() - checked.keys()} <= {"_pack", "_unpack"}


@triton.jit
def faulty(values, FAULT: tl.constexpr):
    at = 4 * tl.program_id(0) + tl.arange(0, 4)
    if FAULT == "outside":
        tl.load(values + at + 1)
    elif FAULT == "race":
        tl.store(values + at, tl.load(values + 7 - at))
    else:
        tl.load(values + at, mask=at < 7)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs the interpreter")
@pytest.mark.parametrize("fault", ["outside", "race", "masked load"])
def test_the_sanitizer_finds_what_a_card_would_punish(triton_backend, fault):
    assert torch.empty(1).isnan()
    with pytest.raises(triton.InterpreterError, match=fault):
        faulty[(2,)](torch.zeros(9)[:8], fault)
