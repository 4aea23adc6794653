"""Every back end meets the reference. `bench.parity` holds the tolerances and their reasons."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from bench import parity
from stream_sr import Upscaler, kernels
from stream_sr.kernels import cpu, reference
from stream_sr.kernels.cpu import amx, winograd
from stream_sr.kernels.cpu.jit import helper
from stream_sr.models.network import preset_architecture

CPU = torch.device("cpu")


def mismatches(backend, device, shape, preset, scale, seed=0):
    cases = parity.make_cases(*shape, preset_architecture(preset, scale), device, seed)
    errors = {name: max(parity.error(backend, name, arguments) for arguments in each) for name, each in cases.items()}
    return {name: error for name, error in errors.items() if error > parity.TOLERANCES[name]}


def test_every_operation_has_a_tolerance():
    assert set(parity.TOLERANCES) == set(reference.__all__) - {"copy", "prepare_layer"}


@pytest.mark.parametrize("scale", [2, 3, 4])
@pytest.mark.parametrize("preset", ["fast", "balanced", "quality"])
def test_numba_matches_reference(preset, scale):
    assert not mismatches(cpu, CPU, (37, 131), preset, scale)


@pytest.mark.parametrize("shape", [(1, 1), (2, 300), (203, 421)], ids=str)
def test_numba_matches_reference_on_awkward_shapes(shape):
    assert not mismatches(cpu, CPU, shape, "balanced", 2)


@settings(max_examples=20)
@given(st.integers(5, 70), st.integers(5, 110), st.integers(0, 99))
def test_numba_matches_reference_at_any_size(height, width, seed):
    assert not mismatches(cpu, CPU, (height, width), "balanced", 2, seed)


def test_the_number_of_threads_does_not_change_the_picture():
    frames, threads = parity.moving_scene(240, 320, 4)[:, None], torch.get_num_threads()

    def last_picture(count):
        torch.set_num_threads(count)
        return list(map(Upscaler(device="cpu"), frames))[-1]

    try:
        with ThreadPoolExecutor(2) as pool:
            pictures = torch.stack(list(pool.map(last_picture, (1, 3, 4))))
        assert pictures.diff(dim=0).abs().max() < 1e-5  # torch rounds the kernel table differently.
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize(
    ("shape", "preset", "scale"),
    [((1, 1), "balanced", 2), ((10, 261), "balanced", 2), ((9, 14), "fast", 3), ((7, 10), "quality", 4)],
    ids=str,
)
def test_triton_matches_reference(triton_backend, shape, preset, scale):
    backend, device = triton_backend
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        assert not mismatches(backend, device, shape, preset, scale)


def test_triton_leaves_the_net_to_torch_on_a_card_before_ampere(triton_backend, monkeypatch):
    backend, device = triton_backend
    (arguments,) = parity.make_cases(9, 14, preset_architecture("balanced", 2), device)["run_net"]
    monkeypatch.setattr(backend.restore, "_before_ampere", lambda values: True)
    monkeypatch.delattr(backend.common, "launch")
    assert parity.error(backend, "run_net", arguments) < parity.TOLERANCES["run_net"]
    verdict = parity.bind(backend, "run_net", arguments)()
    assert (verdict.dtype, verdict.is_contiguous()) == (backend.NET_DTYPE, True)  # As `compose` reads it.


@pytest.mark.parametrize("name", ["reference", "triton"])
def test_a_clip_through_the_whole_pipeline_matches_numba(name, request):
    backend, device = request.getfixturevalue("triton_backend") if name == "triton" else (reference, CPU)
    frames = (parity.moving_scene(17, 22, 3)[:, None] * torch.tensor([255, 200, 120])[:, None, None]).byte()
    expected = torch.stack(list(map(Upscaler(device="cpu"), frames)))
    with kernels.using(backend):
        actual = torch.stack(list(map(Upscaler(device=device), frames)))
    difference = (actual.float() - expected).abs()
    # 16-bit floats and the order of sums can tip the rounding of a few values.
    assert difference.max() <= 1
    assert difference.mean() < 0.05


@helper
def tile_products_in_plain_loops(source, row_stride, inputs, weights, sums):
    """TDPBF16PS as Intel's manual defines it, over the tiles that `amx._multiply` loads."""
    chunks = -(-3 * inputs // 32)
    for pixel in range(32):
        for n in range(32):
            total = 0.0
            for step in range(3 * chunks):
                for k in range(32):
                    a = source[step // chunks * row_stride + pixel * inputs + step % chunks * 32 + k]
                    b = weights[(2 * step + n // 16) * 512 + k // 2 * 32 + n % 16 * 2 + k % 2]
                    total += np.int32(a << 16).view(np.float32) * np.int32(b << 16).view(np.float32)
            sums[pixel * 32 + n] = total


@pytest.mark.parametrize(("preset", "scale"), [("balanced", 2), ("fast", 3)])
@pytest.mark.parametrize("net", [winograd, amx], ids=["winograd", "amx"])
def test_both_cpu_nets_match_reference(net, preset, scale, monkeypatch):
    if net is amx and not amx.available():
        monkeypatch.setattr(amx, "_multiply", tile_products_in_plain_loops)
        monkeypatch.setattr(amx, "_configure", helper(lambda configuration: None))
        monkeypatch.setattr(amx, "_release", helper(lambda: None))
    (arguments,) = parity.make_cases(13, 75, preset_architecture(preset, scale), CPU)["run_net"]
    assert parity.error(net, "run_net", arguments) < parity.TOLERANCES["run_net"]


def test_the_first_run_says_that_it_compiles_and_needs_nowhere_to_write(tmp_path):
    def notices(**variables):
        script = "import torch; from stream_sr.kernels import cpu; cpu.unpack(torch.zeros(1, 2, 2), 1)"
        done = subprocess.run(
            [sys.executable, "-c", script], env=os.environ | variables, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stderr

    assert "compiling" in notices(NUMBA_CACHE_DIR=str(tmp_path))
    assert not notices(NUMBA_CACHE_DIR=str(tmp_path))
    nowhere = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator", "NUMBA_CACHE_DIR": f"{os.devnull}/cache"}
    assert "set NUMBA_CACHE_DIR" in notices(**nowhere)
