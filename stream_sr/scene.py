"""A generated scene, for trying things out with no input: tissue, an instrument, and lettering to judge detail by."""

import cv2
import numpy as np

LOOP_FRAMES = 120
FINENESS = 2  # The scene is drawn this many times finer than the camera sees it.
NOISE_LEVELS = 2.5


class Scene:
    """A drifting camera's view. The same frame number always gives the same picture, and the motion loops."""

    def __init__(self, width: int = 640, height: int = 480) -> None:
        self.width, self.height = width, height
        self._size = FINENESS * width, FINENESS * height
        self._margin = round(0.05 * max(self._size)) + 2
        self._still = _paint(self._size[0] + 2 * self._margin, self._size[1] + 2 * self._margin)

    def truth(self, number: int) -> np.ndarray:
        """RGB uint8 at `FINENESS` times the size, without noise."""
        phase, (width, height), margin = 2 * np.pi * (number % LOOP_FRAMES) / LOOP_FRAMES, self._size, self._margin
        motion = cv2.getRotationMatrix2D((width / 2 + margin, height / 2 + margin), 0.8 * np.sin(phase), 1.0)
        motion[:, 2] += margin * (0.6 * np.array([np.sin(phase), np.cos(phase)]) - 1)
        picture = cv2.warpAffine(self._still, motion, self._size, borderMode=cv2.BORDER_REFLECT)
        tip = np.array([width * (0.62 + 0.06 * np.sin(2 * phase)), height * (0.68 + 0.05 * np.cos(phase))])
        _instrument(picture, tip, np.array([1.1 * width, 1.1 * height]), opening=0.25 + 0.2 * np.sin(3 * phase))
        return picture

    def frame(self, number: int) -> np.ndarray:
        """RGB uint8, as a sensor gives it: each pixel the mean of its area, and noise."""
        small = cv2.resize(self.truth(number), (self.width, self.height), interpolation=cv2.INTER_AREA)
        noise = np.random.default_rng(number).standard_normal((self.height, self.width, 1), np.float32)
        return (small + (NOISE_LEVELS * noise + 0.5)).clip(0, 255).astype(np.uint8)


def _paint(width: int, height: int) -> np.ndarray:
    random, unit = np.random.default_rng(0), max(width, height) / 1000

    def clouds(cells: int) -> np.ndarray:
        coarse = random.standard_normal((cells * height // width + 2, cells + 2), np.float32)
        return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)

    tone, shade = clouds(5) + 0.4 * clouds(17), 1 + 0.07 * clouds(8) + 0.025 * clouds(50) + 0.015 * clouds(220)
    channels = [(base + swing * tone) * shade for base, swing in ((200, 10), (108, 20), (98, 10))]
    picture = cv2.merge([channel.clip(0, 255).astype(np.uint8) for channel in channels])

    def vessel(start: np.ndarray, heading: float, thickness: float) -> None:
        headings = heading + np.cumsum(random.normal(0, 0.22, 22))
        points = start + np.cumsum(unit * (2 + thickness) * np.stack([np.cos(headings), np.sin(headings)], 1), 0)
        shade = (round(160 - 7 * thickness), round(60 - 6 * thickness), round(66 - 4 * thickness))
        cv2.polylines(picture, [(16 * points).astype(np.int32)], False, shade, max(1, round(unit * thickness)), 16, 4)
        for place in (7, 14, 21) if thickness > 1 else ():
            vessel(points[place], headings[place] + random.normal(0, 0.7), 0.55 * thickness)

    for _ in range(12):
        vessel(random.random(2) * (width, height), random.uniform(0, 2 * np.pi), random.uniform(3, 6))
    _ruler(picture, round(0.27 * width), round(0.2 * height), unit)
    return picture


def _ruler(picture: np.ndarray, left: int, top: int, unit: float) -> None:
    def at(x: float, y: float) -> tuple[int, int]:
        return round(left + unit * x), round(top + unit * y)

    ink = (30, 35, 70)
    cv2.rectangle(picture, at(0, 0), at(460, 130), (232, 228, 215), cv2.FILLED)
    for tick in range(89):
        cv2.line(picture, at(10 + 5 * tick, 0), at(10 + 5 * tick, 12 if tick % 5 else 22), ink, 1, cv2.LINE_AA)
    for y, size in ((52, 0.72), (78, 0.54), (99, 0.42), (117, 0.33)):
        words = "Suture 6-0  lot 4827  " * round(1.2 / size + 0.3)
        strip = picture[:, : at(452, 0)[0]]
        cv2.putText(strip, words, at(10, y), cv2.FONT_HERSHEY_SIMPLEX, size * unit, ink, 1, cv2.LINE_AA)


def _instrument(picture: np.ndarray, tip: np.ndarray, port: np.ndarray, *, opening: float) -> None:
    unit, heading = max(picture.shape) / 1000, np.arctan2(*(tip - port)[::-1])

    def rod(start: np.ndarray, end: np.ndarray, thickness: float, grey: int) -> None:
        a, b = ((round(16 * point[0]), round(16 * point[1])) for point in (start, end))
        cv2.line(picture, a, b, (grey, grey, grey + 8), max(1, round(unit * thickness)), cv2.LINE_AA, 4)

    for angle in (heading - opening, heading + opening):
        jaw = tip + 95 * unit * np.array([np.cos(angle), np.sin(angle)])
        rod(tip, jaw, 14, 130)
        rod(tip, jaw, 3, 225)
    for thickness, grey in ((46, 38), (26, 62), (5, 170)):
        rod(tip, port, thickness, grey)
