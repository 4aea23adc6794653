"""What a camera makes of the truth: fewer pixels, noise, repeated frames and compression."""

import math
from fractions import Fraction

import av
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from stream_sr.kernels.spec import LEVEL
from stream_sr.models.dice import Dice
from stream_sr.models.scenes import blur

H264_SHARE, MJPEG_SHARE = 0.25, 0.04
FAINTEST_NOISE = 3.2  # In levels. Less cannot be told from the truth's own grain, and is left in the picture.


def to_bytes(frames: Tensor) -> Tensor:
    return (frames * 255).round().clamp(0, 255).to(torch.uint8)


def record(
    truth: Tensor, spots: Tensor, scale: int, dice: Dice, rng: np.random.Generator
) -> tuple[Tensor, Tensor, Tensor]:
    """The uint8 truth and input of sequences (count, frames, H, W) in 0..1, and the input pixels that hold `spots`."""
    count, frames, side, _ = truth.shape
    truth = to_bytes(truth)
    fine, size = truth * LEVEL, side // scale
    optics = dice.uniform()
    low = F.avg_pool2d(fine, scale)
    for below, mode, antialias in ((0.38, "bicubic", True), (0.04, "bilinear", True), (0.02, "bicubic", False)):
        low = torch.where(optics < below, F.interpolate(fine, size=size, mode=mode, antialias=antialias), low)

    shuffled = torch.from_numpy(rng.permutation(count)).to(truth.device)
    h264, mjpeg, _ = shuffled.tensor_split([round(count * H264_SHARE), round(count * (H264_SHARE + MJPEG_SHARE))])
    noisy = dice.chance(torch.where(optics < 0.38, 0.15, 0.5))
    sigma = torch.where(dice.chance(0.8), dice.uniform(FAINTEST_NOISE, 5.5), dice.log_uniform(FAINTEST_NOISE, 14))
    shot = torch.lerp(torch.ones_like(low), (2 * low).clamp(min=0).sqrt(), dice.chance(0.3) * dice.uniform())
    levels = noisy * (sigma * shot).clamp(min=FAINTEST_NOISE)
    levels[h264] = (dice.uniform(0, 3.6) * shot)[h264]
    noise = blur(dice.normal(frames, size, size), (dice.chance(0.4) & (sigma > 5)) * dice.uniform(0.3, 0.6))
    low = to_bytes(low + noise / noise.std((1, 2, 3), keepdim=True) * levels * LEVEL)

    time = torch.arange(frames, device=truth.device)
    repeated = (dice.chance(0.06) & dice.chance(dice.uniform(0.1, 1), frames))[..., 0, 0]
    shown = torch.arange(count, device=truth.device)[:, None], (time * ~repeated).cummax(1).values
    truth, low = truth[shown], low[shown]

    crf = rng.uniform(17, 24) if rng.random() < 0.75 else rng.uniform(24, 32)
    quantiser = str(rng.integers(2, 9))
    for chosen, codec, pixels, options in (
        (h264, "libx264", "yuv420p", {"crf": f"{crf:.1f}", "bf": "0"}),
        (mjpeg, "mjpeg", "yuvj420p", {"qmin": quantiser, "qmax": quantiser}),
    ):
        if len(chosen):
            low[chosen] = _coded_as_mosaic(low[chosen], codec, pixels, options)
    return truth, low, F.avg_pool2d(spots, scale)[shown] > 0.2


def _coded_as_mosaic(sequences: Tensor, codec: str, pixels: str, options: dict[str, str]) -> Tensor:
    """Tile the sequences into one video, so that the encoder starts once."""
    count, frames, side, _ = sequences.shape
    rows = next(n for n in range(math.isqrt(count), 0, -1) if count % n == 0)
    mosaic = sequences.view(rows, -1, frames, side, side).permute(2, 0, 3, 1, 4).reshape(frames, rows * side, -1)
    decoded = torch.from_numpy(transcode(mosaic.cpu().numpy(), codec, pixels, options)).to(sequences.device)
    return decoded.view(frames, rows, side, -1, side).permute(1, 3, 0, 2, 4).reshape(sequences.shape)


def transcode(lumas: np.ndarray, codec: str, pixels: str, options: dict[str, str]) -> np.ndarray:
    """Encode uint8 (frames, H, W) at 30 frames a second, with grey chroma, and decode it again. Both sides are even."""
    _, height, width = lumas.shape
    encoder = av.CodecContext.create(codec, "w")
    assert isinstance(encoder, av.VideoCodecContext)
    encoder.height, encoder.width, encoder.pix_fmt = height, width, pixels
    encoder.time_base, encoder.framerate, encoder.options = Fraction(1, 30), Fraction(30), options
    encoder.thread_count = 1  # The result of x264 depends on its number of threads.
    packets = []
    for index, luma in enumerate(lumas):
        frame = av.VideoFrame.from_ndarray(np.vstack([luma, np.full((height // 2, width), 128, np.uint8)]), pixels)
        frame.pts = index
        packets += encoder.encode(frame)
    decoder = av.CodecContext.create("h264" if codec == "libx264" else codec, "r")
    assert isinstance(decoder, av.VideoCodecContext)
    decoded = [frame for packet in (*packets, *encoder.encode(None), None) for frame in decoder.decode(packet)]
    return np.stack([frame.to_ndarray()[:height] for frame in decoded])
