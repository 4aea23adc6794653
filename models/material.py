"""The pictures and clips that training draws on, and drawn pictures that add hard edges and print to them."""

import string
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from stream_sr.errors import StreamSRError

SOURCE_SIDE_PX = 448  # Every picture is cropped or mirrored to this square when it is drawn on.
HELD_OUT_SHARE = 0.1


@dataclass(frozen=True)
class Material:
    pictures: list[np.ndarray]  # uint8 (H, W)
    clips: list[np.ndarray]  # uint8 (frames, H, W), each a run of consecutive frames.

    @cached_property
    def drawn_pictures(self) -> list[np.ndarray]:
        rng = np.random.default_rng(len(self.pictures))
        return [drawn_picture(rng) for _ in range(min(40, 1 + len(self.pictures) // 3))]

    def split(self) -> tuple["Material", "Material"]:
        """The part to train on and the part to score on: the first tenth, so that neighbours stay on one side."""
        pictures, clips = (
            max(1, int(len(items) * HELD_OUT_SHARE)) if len(items) > 1 else 0 for items in (self.pictures, self.clips)
        )
        if not pictures + clips:
            raise StreamSRError("too little to train on: give at least two pictures, or a video of several frames.")
        return (
            Material(self.pictures[pictures:], self.clips[clips:]),
            Material(self.pictures[:pictures], self.clips[:clips]),
        )


def crop(frames: np.ndarray, side: int, rng: np.random.Generator) -> np.ndarray:
    """A random square of the last two axes, randomly turned or mirrored, and mirrored outwards where too small."""
    y, x = (rng.integers(max(1, length - side + 1)) for length in frames.shape[-2:])
    part = frames[..., y : y + side, x : x + side]
    short = [(0, 0)] * (part.ndim - 2) + [(0, side - length) for length in part.shape[-2:]]
    part = np.rot90(np.pad(part, short, mode="symmetric"), int(rng.integers(4)), (-2, -1))
    return part[..., :: rng.choice([-1, 1])]


def lettering(side: int, lines: int, rng: np.random.Generator) -> np.ndarray:
    """White lines of random text on black."""
    page = np.zeros((side, side), np.uint8)
    for _ in range(lines):
        text = "".join(rng.choice(list(string.ascii_letters + string.digits + "  .:"), 14))
        origin = (int(rng.integers(-side // 4, side)), int(rng.integers(side)))
        cv2.putText(page, text, origin, int(rng.integers(5)), rng.uniform(0.3, 1.1), 255, 1, cv2.LINE_AA)
    return page


def drawn_picture(rng: np.random.Generator) -> np.ndarray:
    """Overlapping shapes and vessel-like strokes of all sizes, under print."""
    side = 2 * SOURCE_SIDE_PX
    canvas = np.full((side, side), rng.integers(256), np.uint8)
    for size in np.sort(4 / rng.uniform(0.01, 1, 900) ** rng.uniform(0.8, 1.1))[::-1]:
        centre, shade, kind = rng.uniform(0, side, 2), int(rng.integers(256)), rng.integers(3)
        if kind == 0:
            axes = tuple(2 * size * rng.uniform(0.2, 2, 2))
            cv2.ellipse(canvas, (tuple(centre), axes, rng.uniform(0, 180)), shade, -1, cv2.LINE_AA)
        elif kind == 1:
            angle = rng.choice([0, rng.normal(0, 3), rng.uniform(0, 180)])
            corners = cv2.boxPoints((tuple(centre), tuple(size * rng.uniform(0.1, 5, 2)), float(angle)))
            cv2.fillConvexPoly(canvas, corners.astype(np.int32), shade, cv2.LINE_AA)
        else:
            path = centre + np.cumsum(rng.normal(0, 4, 2) + np.cumsum(rng.normal(0, 1.5, (16, 2)), 0), 0)
            cv2.polylines(canvas, [path.astype(np.int32)], False, shade, int(rng.integers(1, 5)), cv2.LINE_AA)
    shapes = cv2.resize(canvas, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    ink = lettering(SOURCE_SIDE_PX, int(rng.integers(80)), rng) / 255
    return (shapes + ink * (rng.choice([10, 245]) - shapes.astype(float))).astype(np.uint8)
