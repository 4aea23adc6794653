import cv2
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from bench.parity import moving_scene
from stream_sr.kernels import cpu, reference
from stream_sr.kernels.reference.geometry import coordinates, pool, sample
from stream_sr.kernels.spec import CELL, CUT_CORRELATION, LEVEL, NOISE_FLOOR
from stream_sr.registration import build_pyramid, register

FINE = moving_scene(384, 512, 1)
Y, X = coordinates(FINE)
backends = pytest.mark.parametrize("backend", [reference, cpu], ids=["reference", "numba"])


def filmed(dy, dx):
    """Two half-size frames, a known flow (in their pixels) apart, and that flow per cell."""
    flow = torch.stack(torch.broadcast_tensors(dy + 0 * Y, dx + 0 * X))[None]
    moved = sample(FINE, Y + 2 * flow[:, 0], X + 2 * flow[:, 1], "bicubic")
    return pool(moved, 2), pool(FINE, 2), pool(flow, 2 * CELL)


def error_px(flow, truth):
    return float((flow[:, :2] - truth).norm(dim=1)[:, 5:-5, 5:-5].mean())


def registered(backend, current, previous, kind="flow"):
    return register(backend, build_pyramid(backend, current), build_pyramid(backend, previous), kind)


@backends
@settings(max_examples=8)
@given(st.floats(-8, 8), st.floats(-8, 8), st.floats(-0.02, 0.02), st.sampled_from(["affine", "homography"]))
def test_ecc_finds_a_rigid_move_despite_a_change_of_exposure(backend, dy, dx, angle, kind):
    current, previous, truth = filmed(dy + angle * (X - 256) / 2, dx - angle * (Y - 192) / 2)
    assert error_px(registered(backend, current * 0.8 + 0.05, previous, kind).flow, truth) < 0.05


@backends
@pytest.mark.parametrize("seed", range(3))
def test_flow_follows_bending_tissue_as_well_as_opencv(backend, seed):
    knots = torch.randn(1, 2, 4, 5, generator=torch.Generator().manual_seed(seed))
    dy, dx = F.interpolate(knots, FINE.shape[1:], mode="bicubic")[0]
    current, previous, truth = filmed(dy + 4, dx - 9)
    pair = [(frame[0] * 255).round().byte().numpy() for frame in (current, previous)]
    dis = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_FAST).calc(*pair, None)
    ours = error_px(registered(backend, current, previous).flow, truth)
    assert ours < 0.25
    assert ours < error_px(pool(torch.from_numpy(dis).permute(2, 0, 1).flip(0)[None], CELL), truth)


@backends
def test_a_cut_is_told_from_a_move(backend):
    current, previous, _ = filmed(3.0, 5.0)
    assert registered(backend, current, previous).motion[0, 8] > 0.9
    assert registered(backend, moving_scene(192, 256, 1, seed=5), previous).motion[0, 8] < CUT_CORRELATION


@backends
@pytest.mark.parametrize("levels", [1, 4, 10])
def test_noise_is_measured_beside_a_black_border(backend, levels):
    image = 0.5 + torch.from_numpy(np.random.default_rng(0).normal(0, levels * LEVEL, (1, 96, 128))).float()
    image[:, :, :20] = 0
    estimate = NOISE_FLOOR * 2 ** backend.estimate_noise(image)
    # A patch that is partly black reads low, which errs towards keeping detail.
    assert ((estimate > 0.6 * levels) & (estimate < 1.25 * levels)).all()


@backends
@pytest.mark.parametrize(("levels", "share"), [(5, 1), (40, 0), (-40, 0)])
def test_a_flash_voids_the_earlier_frames_and_a_flicker_does_not(backend, levels, share):
    current, previous, _ = filmed(0.3, 0.5)
    flow, motion = registered(backend, current + levels * LEVEL, previous)
    links = backend.chain(flow, motion, torch.ones(1), torch.zeros(1, 1, 4, *flow.shape[2:]))
    assert links[0, 0, 3].mean() == pytest.approx(share, abs=0.05)


@backends
@pytest.mark.parametrize("scale", [2, 3, 4])
def test_the_last_output_gives_a_finer_flow_than_the_last_frame_on_aliased_video(backend, scale):
    fine = torch.rand(1, 48 * scale + 1, 64 * scale + 1, generator=torch.Generator().manual_seed(0))
    current, last = pool(fine[:, 1:, 1:], scale), fine[:, :-1, :-1].contiguous()
    flow, truth = registered(backend, current, pool(last, scale)).flow, torch.full((1, 2, 1, 1), 1 / scale)
    assert error_px(backend.refine_flow(current, last, flow), truth) < 0.7 * error_px(flow, truth)
