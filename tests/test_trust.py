"""Nothing is invented, hidden or left behind, at any preset and scale."""

import numpy as np
import pytest

from bench import trust
from bench.clips import CONDITIONS, degrade
from bench.scoreboard import frame_psnrs, resized, upscaled
from stream_sr import Upscaler, metrics
from stream_sr.methods import fusion
from stream_sr.settings import PRESETS, SCALES

pytestmark = [pytest.mark.parametrize("preset", PRESETS), pytest.mark.parametrize("scale", SCALES)]


@pytest.fixture
def upscaler(preset, scale):
    return Upscaler(scale, preset, sharpen=0)


def test_no_frame_falls_below_bicubic(upscaler):
    truth = trust.with_mishaps(trust.generated_truth())
    assert min(trust.worst_frame_db(upscaler, truth, condition) for condition in CONDITIONS) > -0.1


def test_grain_that_a_flash_brings_out_is_not_taken_for_more_noise(upscaler, monkeypatch):
    low = 80 + np.random.default_rng(0).normal(0, 1.5, (4, 64, 96))
    low[-1] = low[-1] * 2.5
    low = low.round().astype(np.uint8)
    kept = upscaled(upscaler, low)[-1].std()
    monkeypatch.setattr(fusion, "MOST_NOISE_RISE_OCTAVES", 9)
    assert kept > upscaled(upscaler, low)[-1].std()


@pytest.mark.parametrize("scene", ["flat", "moving"])
def test_a_spot_shows_in_its_own_frame_alone(upscaler, scene):
    truth = trust.generated_truth()
    during, after = trust.spot_contrast(upscaler, np.full_like(truth, 128) if scene == "flat" else truth)
    assert during.min() >= 0.8
    # Noise alone moves one spot's figure by some 4% of its contrast, so the few highest are not judged.
    assert abs(after.mean()) < 0.05
    assert np.quantile(after, 0.8) < 0.1


def test_earlier_frames_add_detail_and_calm_flicker(upscaler, scale):
    truth = trust.generated_truth()
    low = degrade(truth, scale, "noisy")
    fused, alone = upscaled(upscaler, low), upscaled(upscaler, low, alone=True)
    assert frame_psnrs(fused, truth).mean() > frame_psnrs(alone, truth).mean() + 0.3
    assert metrics.flicker(fused, truth) < 0.75 * metrics.flicker(resized(low, scale), truth)


def test_a_flat_noisy_field_gains_no_structure(upscaler):
    noise_left, pattern_levels = trust.flat_field(upscaler)
    assert noise_left < 0.6
    assert pattern_levels < 0.2


def test_ten_thousand_still_frames_do_not_drift(upscaler):
    assert trust.drift_db(upscaler, trust.NOISE_LEVELS) > -0.1
    assert trust.drift_db(upscaler, 0, frames=1000) > -0.1


def test_sharpening_brings_edges_nearer_the_truth_at_little_cost(upscaler, scale):
    truth = trust.generated_truth()[:8]
    low = degrade(truth, scale, "coded")
    plain = upscaled(upscaler, low)
    upscaler.sharpen = 0.3
    sharp = upscaled(upscaler, low)
    true_width, *widths = (metrics.edge_width(clip[-1], truth[-1]) for clip in (truth, plain, sharp))
    assert abs(widths[1] - true_width) < abs(widths[0] - true_width)
    assert frame_psnrs(sharp, truth).mean() > frame_psnrs(plain, truth).mean() - 0.3
