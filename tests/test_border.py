"""A scope's black border gets no work, and hides nothing."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from bench.parity import moving_scene
from stream_sr import Upscaler
from stream_sr.border import MOST_BOXES, Border

SCENE = (moving_scene(60, 70, 6) * 200 + 40).byte().numpy()


def framed(top, left, height=150, width=263):
    frames = np.random.default_rng(0).integers(14, 19, (len(SCENE), height, width), np.uint8)
    frames[:, top : top + 60, left : left + 70] = SCENE
    return frames


def run(frames, **options):
    upscaler = Upscaler(device="cpu", **options)
    return np.stack([upscaler(frame) for frame in frames]).astype(int), upscaler


@settings(max_examples=8)
@given(st.integers(0, 90), st.integers(0, 193))
def test_the_picture_inside_a_border_is_what_it_would_be_with_the_border_enhanced(top, left):
    frames = framed(top, left)
    skipped, upscaler = run(frames)
    frames[:, [0, -1], [0, -1]] = 99  # Two lit corners leave no border.
    whole, plain = run(frames)[0], run(frames, method="bicubic")[0]
    inside = np.s_[:, 2 * top + 8 : 2 * top + 112, 2 * left + 8 : 2 * left + 132]
    assert np.abs(skipped - whole)[inside].mean() < 0.5 * np.abs(plain - whole)[inside].mean()
    shares = upscaler.contribution()
    assert shares.shape == (76, 132)
    assert shares[top // 2 + 5 : top // 2 + 25, left // 2 + 5 : left // 2 + 30].mean() > 0.5


def test_the_border_is_bicubic_and_what_appears_in_it_shows_in_that_frame():
    frames = framed(40, 40)
    frames[4:, 70:73, 240:243] = 60
    large, plain = run(frames)[0], run(frames, method="bicubic")[0]
    assert np.array_equal(large[:4, :, 330:], plain[:4, :, 330:])
    assert large[4, 141:145, 481:485].min() > 50
    assert not np.array_equal(large[5, :, 330:440], plain[5, :, 330:440])


def test_a_dark_scene_is_not_a_border():
    grain = np.random.default_rng(0).normal(18, 4, (150, 263)).clip(0, 31)
    grain[70:80, 120:130] = 200
    assert Border().picture(grain / 255) is None

    border, boxes = Border(), []
    for place in range(0, 900, 40):
        lamp = np.zeros((200, 1000))
        lamp[100, place] = 1
        boxes.append(border.picture(lamp))
    assert all(boxes[:MOST_BOXES])
    assert boxes[-1] is None
