"""The path around the Triton kernels. The tests that need a GPU skip without one."""

import threading
from concurrent.futures import ThreadPoolExecutor
from queue import SimpleQueue
from unittest.mock import MagicMock, patch

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from bench.parity import moving_scene
from stream_sr import Upscaler, hostcopy, kernels, selfcheck
from stream_sr.errors import DeviceError
from stream_sr.frames import PEAKS
from stream_sr.gpu import GpuRunner
from stream_sr.kernels import cpu, reference
from stream_sr.settings import Settings

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def clip(height=120, width=166, frames=6):
    return (moving_scene(height, width, frames) * 255).byte().numpy()


def run(upscaler, frames):
    return np.stack([upscaler(frame) for frame in frames]).astype(float)


@pytest.fixture
def first_check(monkeypatch):
    """Gives the back end that is left. numba stands in for Triton, whose interpreter is slow."""
    monkeypatch.setattr(kernels, "_given_up", set())
    monkeypatch.setattr(selfcheck, "_check", selfcheck._check.__wrapped__)

    def check(**options):
        selfcheck.check_kernels(Settings(**options), torch.device("cpu"))
        return kernels.select(torch.device("cpu"))

    return check


@pytest.mark.parametrize("options", [{"preset": "fast"}, {"preset": "quality", "scale": 3}, {"method": "tv"}], ids=str)
def test_sound_kernels_pass_their_first_check(first_check, options):
    assert first_check(**options) is cpu


@pytest.mark.parametrize(
    ("name", "broken", "options"),
    [
        ("compose", lambda base, features, verdict: base, {}),
        ("sharpen", lambda picture, profile, scale: picture, {"preset": "fast"}),
        ("denoise", lambda image, octaves: image * 0, {"preset": "quality"}),
        ("split_luma", lambda colours, weights: colours[:1].clone(), {"method": "bicubic"}),
    ],
    ids=["compose", "sharpen", "denoise", "split_luma"],
)
def test_a_wrong_kernel_gives_way_to_the_reference(first_check, monkeypatch, name, broken, options):
    monkeypatch.setattr(cpu, name, broken)
    with pytest.warns(UserWarning, match="are off by"):
        assert first_check(**options) is reference


def test_a_slow_first_check_says_so_and_an_error_gives_way_to_the_reference(first_check, monkeypatch, capsys):
    def broken(*_):
        for thread in set(threading.enumerate()) - before:
            thread.join()
        raise RuntimeError("no image\nfor this card")

    before = set(threading.enumerate())
    monkeypatch.setattr(cpu, "unpack", broken)
    monkeypatch.setattr(selfcheck, "PATIENCE_S", 0)
    with pytest.warns(UserWarning, match=r"fail \(RuntimeError: no image\)"):
        assert first_check() is reference
    assert "preparing" in capsys.readouterr().err


@settings(max_examples=30)
@given(st.sampled_from(list(PEAKS)), st.integers(1, 900), st.integers(1, 900), st.booleans(), st.integers(1, 5))
def test_a_host_copy_fills_its_plane_and_no_more(dtype, height, width, packed, threads):
    source = torch.randint(1, 200, (3, height, width), generator=torch.Generator().manual_seed(0)).to(dtype)
    room = torch.zeros(height, width + 2, 3).permute(2, 0, 1) if packed else torch.zeros(3, height, width + 2)
    room = room.to(dtype)
    with patch.object(torch, "get_num_threads", lambda: threads):
        hostcopy.copy(room[..., 1:-1], source)
    assert torch.equal(room.float(), F.pad(source.float(), (1, 1)))


def test_a_host_copy_waits_for_no_helper_that_has_not_begun(monkeypatch):
    unserved, source = SimpleQueue(), torch.rand(1, 1000, 1000)
    monkeypatch.setattr(hostcopy, "_offers", lambda: unserved)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 4)
    out = hostcopy.copy(torch.zeros_like(source), source)
    assert torch.equal(out, source)
    out.zero_()
    unserved.get_nowait().copy()  # A helper that wakes late must leave the frame alone.
    assert not out.any()


@pytest.mark.parametrize("kind", ["rgb24", "yuv420p", "yuv422p10le"])
def test_frames_pass_through_the_gpu_runners_staging_unchanged(monkeypatch, kind):
    """The streams are mocks and the work is numba's: this covers the copies, not their overlap."""
    av = pytest.importorskip("av")
    pictures = np.stack([clip(50, 70, 3) // k for k in (1, 2, 3)], -1)
    frames = [av.VideoFrame.from_ndarray(each).reformat(format=kind) for each in pictures]
    expected = [each.to_ndarray(format="rgb24") for each in map(Upscaler(device="cpu"), frames)]
    prepare, allocate, upscaler = Upscaler._prepare, torch.empty_like, Upscaler(device="cpu")
    monkeypatch.setattr(torch, "cuda", MagicMock())
    monkeypatch.setattr(torch, "empty_like", lambda like, pin_memory=False, **options: allocate(like, **options))
    monkeypatch.setattr(Upscaler, "_prepare", lambda *both: GpuRunner(prepare(*both), upscaler.device, graphed=False))
    assert np.array_equal([each.to_ndarray(format="rgb24") for each in list(map(upscaler, frames))], expected)


def test_an_absent_gpu_is_a_clear_error():
    with pytest.raises(DeviceError, match="cuda:99 was requested"):
        Upscaler(device="cuda:99")


@pytest.mark.parametrize("error", [torch.OutOfMemoryError(), torch.AcceleratorError("CUDA error: out of memory")])
def test_running_out_of_device_memory_names_the_job_and_keeps_the_kernels(monkeypatch, first_check, error):
    monkeypatch.setattr(cpu, "unpack", MagicMock(side_effect=error))
    with pytest.raises(DeviceError, match=r"too little free memory for 64x48 at x2.*faster preset"):
        Upscaler(device="cpu")(np.zeros((48, 64), np.uint8))
    with pytest.raises(type(error)):
        first_check()
    assert kernels.select(torch.device("cpu")) is cpu
    monkeypatch.setattr(cpu, "prepare_layer", MagicMock(side_effect=error))
    with pytest.raises(DeviceError, match="too little free memory for the model"):
        Upscaler(device="cpu")


@needs_gpu
@pytest.mark.parametrize(("preset", "scale"), [("fast", 4), ("balanced", 2), ("quality", 3)])
def test_triton_graph_matches_the_cpu_through_resets_sizes_and_sharpness(preset, scale):
    def session(device):
        upscaler = Upscaler(scale, preset, device=device)
        parts = [run(upscaler, clip())]
        upscaler.reset()
        parts.append(run(upscaler, clip()[::-1]))
        upscaler.sharpen = 0 if upscaler.sharpen else 0.5
        return [*parts, run(upscaler, clip()), run(upscaler, np.stack([clip(64, 96)] * 3, -1))]

    for ours, expected in zip(session("cuda"), session("cpu"), strict=True):
        assert np.abs(ours - expected).mean() < 0.05


@needs_gpu
def test_triton_passes_its_first_check():
    assert Upscaler().path.startswith("Triton")


@needs_gpu
def test_triton_keeps_a_cuda_tensor_on_the_device():
    upscaler, frames = Upscaler(), torch.from_numpy(clip()).cuda()[:, None]
    results = [upscaler(frame) for frame in frames[:3]]
    torch.cuda.set_sync_debug_mode("error")
    try:
        results += [upscaler(frame) for frame in frames[3:]]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(result.is_cuda for result in results)
    assert np.array_equal(torch.cat(results).cpu().numpy(), run(Upscaler(), clip()))


@needs_gpu
def test_triton_feeds_share_a_gpu():
    expected = run(Upscaler(), clip())
    with ThreadPoolExecutor(4) as pool:
        assert all(np.array_equal(each, expected) for each in pool.map(lambda _: run(Upscaler(), clip()), range(8)))


@needs_gpu
def test_the_reference_runs_on_a_gpu_without_triton(monkeypatch):
    expected = run(Upscaler(device="cpu"), clip())
    monkeypatch.setattr(kernels, "find_spec", lambda name: None)
    monkeypatch.setattr(kernels, "_given_up", set())
    with pytest.warns(UserWarning, match="no Triton"):
        assert np.abs(run(Upscaler(device="cuda"), clip()) - expected).mean() < 0.05
