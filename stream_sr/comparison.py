"""Run methods on the same frames, score them, and lay the results out as one page."""

from base64 import b64encode
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from fractions import Fraction
from importlib.resources import files
from time import perf_counter

import cv2
import jinja2
import numpy as np
import torch

from stream_sr import methods, metrics
from stream_sr.methods.burst import MULTI_FRAME_METHODS, Windowed
from stream_sr.methods.planes import Plane, enlarge, shrink, spatial_noise
from stream_sr.picture import encode_png, luma_of, recolour
from stream_sr.settings import Settings
from stream_sr.upscaler import Upscaler

SCORED_FRAMES = 3  # The last ones. Those before them only fill the window of a multi-frame method.
BORDER_PX = 4
SMALLEST_PX = 24  # SSIM's window and the border must fit in what is left after shrinking by 4.
MAP_FULL_LEVELS = 8  # An unsupported change of this size is fully cyan.


@dataclass(frozen=True)
class Scores:
    """Against the truth, in 8-bit levels and output pixels."""

    psnr: float
    ssim: float
    edge_width: float
    flicker: float


@dataclass(frozen=True)
class Result:
    settings: Settings
    time_ms: float
    scores: Scores
    faithfulness: float  # PSNR of the enlargement, shrunk again, against the input.
    layers: dict[str, dict[str, str]]  # For each view, its picture and its map, as data URLs.


def run(settings: Settings, lumas: Sequence[Plane], last: int) -> tuple[list[Plane], float]:
    """A method's results for the `last` frames, as if it had been fed them all, and the last one's time in ms."""
    earlier, wanted = lumas[:-last], lumas[-last:]
    upscale: Callable[..., Plane]
    if settings.method in MULTI_FRAME_METHODS:
        windowed = methods.create(settings, torch.device("cpu"))
        assert isinstance(windowed, Windowed)
        windowed.window.extendleft(earlier)
        upscale = windowed.upscale
    else:
        upscale = Upscaler(**asdict(settings))
        for luma in earlier if settings.method == "fusion" else ():
            upscale(luma)
    results = []
    for luma in wanted:
        started = perf_counter()
        results.append(upscale(luma).clip(0, 1))
    return results, 1000 * (perf_counter() - started)


def score(pictures: Sequence[Plane], truths: Sequence[Plane], border: int = BORDER_PX) -> Scores:
    ours, theirs = 255 * np.stack(pictures), 255 * np.stack(truths)
    psnr, ssim, edge_width = (
        float(np.mean([metric(a, b, border=border) for a, b in zip(ours, theirs, strict=True)]))
        for metric in (metrics.psnr, metrics.ssim, metrics.edge_width)
    )
    return Scores(psnr, ssim, edge_width, metrics.flicker(ours, theirs, border=border) if len(ours) > 1 else np.nan)


def _url(png: bytes) -> str:
    return "data:image/png;base64," + b64encode(png).decode()


def _layer(picture: Plane, unsupported: Plane | None, description: str) -> dict[str, str]:
    overlay = np.full((*((1, 1) if unsupported is None else unsupported.shape), 4), (255, 255, 0, 0), np.uint8)
    if unsupported is not None:
        overlay[..., 3] = 17 * np.rint(15 * (unsupported * 255 / MAP_FULL_LEVELS).clip(0, 1))
    return {
        "picture": _url(encode_png(picture, 8, description)),
        "map": _url(cv2.imencode(".png", overlay)[1].tobytes()),
    }


class Comparison:
    """Of methods on `lumas`, oldest first, whose last is that of `picture`. Their sides divide by `scale`."""

    def __init__(self, lumas: Sequence[Plane], picture: Plane, scale: int) -> None:
        self._lumas, self._picture, self._scale = lumas, picture, scale
        self._shrunk = [shrink(luma, scale) for luma in lumas]
        self._shrunk_picture = np.atleast_3d(shrink(picture, scale))

    def measure(self, settings: Settings) -> Result:
        scale, luma = self._scale, luma_of(self._picture)
        restored, _ = run(settings, self._shrunk, SCORED_FRAMES)  # First, so that compiling is not timed.
        (enlarged,), time_ms = run(settings, self._lumas, 1)
        seen = shrink(enlarged, scale)
        contradicted = abs(seen - luma) - 2 * spatial_noise(luma)
        invented = abs(restored[-1] - luma) - abs(enlarge(self._shrunk[-1], scale).clip(0, 1) - luma)
        layers = {
            "enlarged": _layer(recolour(enlarged, self._picture), contradicted, settings.description),
            "restored": _layer(recolour(restored[-1], self._shrunk_picture), invented, settings.description),
        }
        scores = score(restored, self._lumas[-SCORED_FRAMES:])
        return Result(settings, time_ms, scores, min(metrics.psnr(255 * seen, 255 * luma), 99), layers)

    def page(self, results: Sequence[Result], name: str, where: str, pixel_aspect: Fraction) -> str:
        """The report. Of the source it holds only `name` and pixels."""
        height, width = self._lumas[-1].shape
        original = _layer(self._picture, None, "not enhanced")
        layers = {result.settings.method: result.layers for result in results}
        source = files("stream_sr").joinpath("comparison.html").read_text("utf-8")
        return jinja2.Template(source, autoescape=True).render(
            name=name,
            where=where,
            results=results,
            layers=layers,
            original=original,
            scale=self._scale,
            size=f"{width}x{height}",
            aspect=float(width * pixel_aspect / height),
            frames=len(self._lumas),
            scored=min(SCORED_FRAMES, len(self._lumas)),
            true_edge_width=score(self._lumas[-SCORED_FRAMES:], self._lumas[-SCORED_FRAMES:]).edge_width,
            full_levels=MAP_FULL_LEVELS,
        )
