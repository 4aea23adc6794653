import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import ndtr

from stream_sr.metrics import edge_width, flicker, psnr, ssim

PICTURE = np.random.default_rng(0).integers(20, 236, (32, 40)).astype(np.uint8)


def test_psnr_of_a_known_error_ignores_the_border_and_never_wraps():
    darker = PICTURE - 5
    darker[0] = 0
    assert psnr(darker, PICTURE, border=1) == pytest.approx(20 * np.log10(255 / 5))
    assert psnr(PICTURE, PICTURE) == np.inf


def test_ssim_falls_as_structure_is_lost():
    assert ssim(PICTURE, PICTURE) == pytest.approx(1)
    assert abs(ssim(PICTURE[::-1], PICTURE)) < 0.1


def test_flicker_counts_changing_errors_only():
    truths = np.stack([PICTURE, PICTURE[::-1], PICTURE]).astype(float)
    assert flicker(truths + 7, truths) == 0
    assert flicker(truths + np.array([0, 3, 0])[:, None, None], truths) == pytest.approx(3)


@settings(derandomize=True, deadline=None, max_examples=25)
@given(sigma=st.floats(1, 2.5), angle=st.floats(0, 3.1))
def test_edge_width_recovers_the_blur_of_a_step(sigma, angle):
    y, x = np.mgrid[-32:32, -32:32]
    step = 200 * ndtr((y * np.sin(angle) + x * np.cos(angle)) / sigma)
    # Bilinear sampling along a slanted profile adds a little spread of its own.
    assert edge_width(step) == pytest.approx(np.sqrt(sigma**2 + 1 / 3), abs=0.15)


def test_a_flat_picture_has_no_edge_width():
    assert np.isnan(edge_width(np.full((9, 9), 80)))
