import subprocess
import sys
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from bench.parity import moving_scene
from stream_sr import StreamSRError, Upscaler, metrics
from stream_sr.scene import Scene

CLIP = (moving_scene(48, 64, 4) * 255).byte().numpy()
COLOUR = Scene(64, 48).frame(0)


def last(upscaler, frames):
    return [upscaler(frame) for frame in frames][-1]


@settings(max_examples=40)
@given(
    st.integers(1, 40),
    st.integers(1, 40),
    st.sampled_from([(), (3,)]),
    st.sampled_from(["uint8", "uint16", "float16", "float32", "float64"]),
    st.floats(0, 1),
)
def test_any_flat_frame_comes_back_larger_in_its_own_type_and_level(height, width, colours, dtype, level):
    peak = np.iinfo(dtype).max if dtype.startswith("u") else 1
    frame = np.full((height, width, *colours), level * peak).astype(dtype)
    large = last(Upscaler(), [frame] * 3)
    assert (large.shape, large.dtype) == ((2 * height, 2 * width, *colours), frame.dtype)
    assert np.abs(large.astype(float) - frame.flat[0]).max() <= peak / 255


@pytest.mark.parametrize("scale", [2, 3, 4])
@pytest.mark.parametrize(
    ("method", "kind"),
    [("nearest", cv2.INTER_NEAREST_EXACT), ("bilinear", cv2.INTER_LINEAR), ("bicubic", cv2.INTER_CUBIC)],
)
def test_plain_methods_match_opencv(method, kind, scale):
    expected = cv2.resize(COLOUR, None, fx=scale, fy=scale, interpolation=kind)
    assert np.abs(Upscaler(scale, method=method)(COLOUR).astype(int) - expected).max() <= 1


def test_arrays_tensors_and_colour_orders_agree():
    expected = Upscaler()(COLOUR)
    tensor = Upscaler()(torch.from_numpy(COLOUR).permute(2, 0, 1).contiguous())
    assert np.array_equal(tensor.permute(1, 2, 0).numpy(), expected)
    assert np.abs(Upscaler(channels="bgr")(COLOUR[..., ::-1])[..., ::-1].astype(int) - expected).max() <= 1


def test_awkward_memory_gives_the_same_picture():
    frame, expected = CLIP[0], Upscaler()(CLIP[0])
    read_only = np.frombuffer(frame.tobytes(), np.uint8).reshape(frame.shape)
    for same in (read_only, np.asfortranarray(frame), frame[::-1].copy()[::-1], frame.repeat(2, 1)[:, ::2]):
        assert np.array_equal(Upscaler()(same), expected)
    wide = frame * np.uint16(257)
    assert np.array_equal(Upscaler()(wide.astype(">u2")), Upscaler()(wide))


def test_results_are_the_callers_to_keep_and_inputs_are_untouched():
    upscaler, frames = Upscaler(), torch.from_numpy(CLIP)[:, None].repeat(1, 3, 1, 1) / 255
    originals, first = frames.clone(), upscaler(frames[0])
    kept = first.clone()
    last(upscaler, frames)
    assert torch.equal(first, kept)
    assert torch.equal(frames, originals)
    assert not first.is_inference()


def test_reset_and_a_new_size_or_type_start_afresh():
    upscaler, expected = Upscaler(), last(Upscaler(), CLIP[:2])
    assert not np.array_equal(last(upscaler, [*CLIP[::-1], *CLIP[:2]]), expected)
    upscaler.reset()
    assert np.array_equal(last(upscaler, CLIP[:2]), expected)
    for other in (CLIP[3, :31, :22], CLIP[3, :-1], CLIP[3] / 255):
        assert np.array_equal(last(upscaler, [other, other, *CLIP[:2]]), expected)


def test_sharpness_can_change_between_frames_and_leaves_no_trace():
    upscaler, expected = Upscaler(sharpen=1), last(Upscaler(sharpen=0), CLIP)
    assert not np.array_equal(last(upscaler, CLIP[:3]), last(Upscaler(sharpen=0), CLIP[:3]))
    assert list(upscaler.stage_ms) == ["input", "register", "fuse", "restore", "sharpen", "output"]
    upscaler.sharpen = 0
    assert np.array_equal(upscaler(CLIP[3]), expected)


def test_a_shallow_ramp_keeps_more_than_8_bits():
    ramp = np.linspace(30000, 31000, 128)
    large = last(Upscaler(), [np.tile((ramp[::2] + ramp[1::2]) / 2, (32, 1)).round().astype(np.uint16)] * 4)
    assert (large - ramp)[8:-8, 8:-8].std() < 32  # Half a 10-bit step. Rounding to 8 bits would give 74.


@pytest.mark.parametrize("name", "yuv420p yuvj422p yuv444p10le gray rgb24 bgr24 rgb48le nv12 yuyv422 rgba gbrp".split())
def test_a_video_frame_keeps_its_format_time_and_colour(name):
    frame = av.VideoFrame.from_ndarray(COLOUR, "rgb24").reformat(format=name)
    frame.pts, frame.time_base = 7, Fraction(1, 25)
    large = Upscaler()(frame)
    assert (large.format.name, large.width, large.height, large.time) == (name, 128, 96, 0.28)
    assert (large.colorspace, large.color_range) == (frame.colorspace, frame.color_range)
    means = [each.to_ndarray(format="rgb24").mean((0, 1)) for each in (large, frame)]
    assert np.abs(means[0] - means[1]).max() < 1.5


def chroma(frame):
    return frame.to_ndarray()[frame.height :].reshape(2, frame.height // 2, frame.width // 2).astype(float)


def with_chroma(planes):
    _, height, width = planes.shape
    rows = np.vstack([np.full((2 * height, 2 * width), 128), planes.round().reshape(-1, 2 * width)])
    return av.VideoFrame.from_ndarray(rows.astype(np.uint8), "yuv420p")


@pytest.mark.parametrize("scale", [2, 3, 4])
@pytest.mark.parametrize(("siting", "first"), [("left", (1, 0.5)), ("center", (1, 1)), ("topleft", (0.5, 0.5))])
def test_chroma_stays_where_it_was(siting, first, scale):
    """`first` is where the first chroma sample lies, in luma pixels from the picture's corner."""

    def ramps(zoom):
        y, x = np.indices((16 * zoom, 16 * zoom))
        return 20 + 6 * np.stack([2 * y + first[0], 2 * x + first[1]]) / zoom

    error = chroma(Upscaler(scale)(with_chroma(ramps(1)), siting=siting)) - ramps(scale)
    assert np.abs(error[:, 4 * scale : -4 * scale, 4 * scale : -4 * scale].mean((1, 2))).max() < 0.6  # 0.1 pixel


def test_quality_reduces_chroma_noise():
    def waves(zoom):
        return 128 + 30 * np.sin((np.indices((48 * zoom, 48 * zoom)) + 0.5) / (5 * zoom))

    noisy = with_chroma(waves(1) + np.random.default_rng(0).normal(0, 4, (2, 48, 48)))
    scores = [
        metrics.psnr(chroma(Upscaler(preset=p)(noisy, siting="center")), waves(2)) for p in ("balanced", "quality")
    ]
    assert scores[1] > scores[0] + 2


@pytest.mark.parametrize(
    ("frame", "words"),
    [
        (np.zeros((0, 4), np.uint8), "4x0"),
        (np.zeros((4, 4, 4), np.uint8), "shape"),
        (np.zeros((4, 4), np.int32), "int32"),
        (np.full((4, 4), 255.0), "span 0..1"),
        (torch.full((1, 4, 4), torch.nan), "finite"),
        (torch.zeros(4, 4), "shape"),
        (np.broadcast_to(np.uint8(0), (20000, 20000)), "20000x20000"),
        ([[1]], "not list"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_frame_is_refused_and_the_feed_goes_on(frame, words):
    upscaler = Upscaler()
    upscaler(CLIP[0])
    with pytest.raises(StreamSRError, match=words):
        upscaler(frame)
    assert np.array_equal(upscaler(CLIP[1]), last(Upscaler(), CLIP[:2]))


@pytest.mark.parametrize(
    "option",
    [{"scale": 5}, {"preset": "best"}, {"method": "x"}, {"sharpen": 2}, {"device": "tpu"}, {"channels": "grb"}],
    ids=str,
)
def test_a_bad_option_is_named(option):
    with pytest.raises(ValueError, match=next(iter(option))):
        Upscaler(**option)


def test_help_does_not_import_torch():
    script = "import sys, stream_sr.cli; sys.exit(bool({'torch', 'numba'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
