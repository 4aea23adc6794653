"""A frame counter inside the picture: an ArUco marker, which can still be read after a screen and a camera."""

from bisect import bisect_right
from functools import cache

import cv2
import numpy as np

PERIOD = 1000
CELLS = 9  # Five of code, in a black border, in a white one.


@cache
def _dictionary() -> cv2.aruco.Dictionary:
    return cv2.aruco.getPredefinedDictionary(cv2.aruco.DICT_5X5_1000)


def marker(number: int, cell_px: int) -> np.ndarray:
    """Video levels, (`CELLS` * `cell_px`) square."""
    code = cv2.aruco.generateImageMarker(_dictionary(), number % PERIOD, (CELLS - 2) * cell_px)
    return np.pad(code, cell_px, constant_values=255).clip(16, 235)


def corner(luma: np.ndarray) -> np.ndarray:
    """The square in which `stamp` draws."""
    side = min(luma.shape) // 4
    return luma[:side, :side]


def stamp(luma: np.ndarray, number: int) -> None:
    if cell_px := len(corner(luma)) // CELLS:
        luma[: CELLS * cell_px, : CELLS * cell_px] = marker(number, cell_px)


def read(luma: np.ndarray) -> int | None:
    """The counter, modulo `PERIOD`. None if there is no marker, or it is caught between two numbers."""
    parameters = cv2.aruco.DetectorParameters()
    parameters.errorCorrectionRate = 0  # A mended code may be the wrong one.
    parameters.minMarkerDistanceRate = 0.03  # Else the white border's own outline can be taken in the code's place.
    _, found, _ = cv2.aruco.ArucoDetector(_dictionary(), parameters).detectMarkers(luma)
    return int(found.flat[0]) if found is not None and found.size == 1 else None


def age_seconds(counted: int, stamps: list[float], now: float) -> float | None:
    """How long before `now` the counter last showed this value. `stamps` holds when each number was first shown."""
    latest = bisect_right(stamps, now) - 1
    number = latest - (latest - counted) % PERIOD
    return now - stamps[number] if number >= 0 else None
