"""Every back end meets the reference. `bench.parity` holds the tolerances and their reasons."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from bench import parity
from stream_sr import Upscaler, kernels
from stream_sr.kernels import cpu, reference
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
            assert all(torch.equal(last_picture(1), picture) for picture in pool.map(last_picture, (3, 4)))
    finally:
        torch.set_num_threads(threads)


@pytest.mark.parametrize(
    ("shape", "preset", "scale"),
    [((1, 1), "balanced", 2), ((18, 67), "balanced", 2), ((9, 14), "fast", 3), ((7, 10), "quality", 4)],
    ids=str,
)
def test_triton_matches_reference(triton_backend, shape, preset, scale):
    backend, device = triton_backend
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        assert not mismatches(backend, device, shape, preset, scale)


@pytest.mark.parametrize(("preset", "scale"), [("balanced", "2"), ("quality", "3")])
def test_triton_kernels_compile_for_ampere_and_hopper(triton_backend, preset, scale):
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    command = [sys.executable, "-m", "tests.compile_triton", preset, scale, "80", "90"]
    done = subprocess.run(command, env=environment, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    built = {tuple(line.split()[:2]) for line in done.stdout.splitlines()}
    sources = "".join(path.read_text() for path in Path(triton_backend[0].__file__).parent.glob("*.py"))
    assert len(built) == 2 * sources.count("common.launch(")


@pytest.mark.parametrize("name", ["reference", "triton"])
def test_a_clip_through_the_whole_pipeline_matches_numba(name, request, monkeypatch):
    backend, device = request.getfixturevalue("triton_backend") if name == "triton" else (reference, CPU)
    frames = (parity.moving_scene(17, 22, 3)[:, None] * torch.tensor([255, 200, 120])[:, None, None]).byte()
    expected = torch.stack(list(map(Upscaler(device="cpu"), frames)))
    monkeypatch.setattr(kernels, "select", lambda device: backend)
    actual = torch.stack(list(map(Upscaler(device=device), frames)))
    difference = (actual.float() - expected).abs()
    # float16 and the order of sums can tip the rounding of a few values.
    assert difference.max() <= 1
    assert difference.mean() < 0.03
