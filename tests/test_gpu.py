"""The path around the Triton kernels. The tests that need a GPU skip without one."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import numpy as np
import pytest
import torch

from bench.parity import moving_scene
from stream_sr import Upscaler, kernels, methods
from stream_sr.errors import DeviceError
from stream_sr.frames import Layout
from stream_sr.kernels import cpu, reference
from stream_sr.pipeline import Pipeline
from stream_sr.selfcheck import check_kernels
from stream_sr.settings import Settings

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def clip(height=120, width=166, frames=6):
    return (moving_scene(height, width, frames) * 255).byte().numpy()


def run(upscaler, frames):
    return np.stack([upscaler(frame) for frame in frames]).astype(float)


@pytest.mark.parametrize("preset", ["fast", "balanced", "quality"])
def test_triton_path_never_reads_a_device_value_on_the_host(triton_backend, monkeypatch, preset):
    """Tensors on the meta device have no values: any read of one raises."""
    backend, meta, launched = triton_backend[0], torch.device("meta"), []
    monkeypatch.setattr(kernels, "select", lambda device: backend)
    monkeypatch.setattr(backend.common, "launch", lambda kernel, grid, *_, **__: launched.append((kernel, grid)))
    settings, shapes = Settings(preset=preset), ((1, 50, 70), (1, 25, 35), (1, 25, 35))
    method = methods.create(settings, meta)
    pipeline = Pipeline(
        method, Layout(shapes, torch.uint8, 255, offsets=((0, 0),) * 2), settings, meta, method.stopwatch
    )
    inputs, outputs = (
        [torch.empty(1, k * h, k * w, dtype=torch.uint8, device=meta) for _, h, w in shapes] for k in (1, 2)
    )
    pipeline(inputs, outputs)
    first, launched[:] = list(launched), []
    pipeline(inputs, outputs)
    assert len(first) > 20
    assert launched == first


@pytest.mark.parametrize("fault", [None, "are off by", r"fail \(RuntimeError: no image\)"])
def test_kernels_that_fail_their_first_check_give_way_to_the_reference(monkeypatch, fault):
    """numba stands in for Triton, whose interpreter would take a minute."""

    def broken(base, features, verdict):
        if "fail" in fault:
            raise RuntimeError("no image\nfor this card")
        return base

    device = torch.device("cpu")
    monkeypatch.setattr(kernels, "_given_up", set())
    if fault:
        monkeypatch.setattr(cpu, "compose", broken)
    with pytest.warns(UserWarning, match=fault) if fault else nullcontext():
        check_kernels.__wrapped__(Settings(preset="fast"), device)
    assert (kernels.select(device) is reference) == bool(fault)


def test_an_absent_gpu_is_a_clear_error():
    with pytest.raises(DeviceError, match="cuda:99 was requested"):
        Upscaler(device="cuda:99")


def test_running_out_of_device_memory_names_the_size(monkeypatch):
    def full(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(Pipeline, "__call__", full)
    with pytest.raises(DeviceError, match=r"too little free memory for 64x48 at x2.*faster preset"):
        Upscaler()(np.zeros((48, 64), np.uint8))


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
