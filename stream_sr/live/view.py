"""Zoom and pan: which part of the picture shows, and where in the window."""

from dataclasses import dataclass

from stream_sr.live.picture import Region

MOST_ZOOM = 16.0
MARGIN_PX = 16  # Enhanced beyond what shows, so that the picture's edge effects stay out of sight.


@dataclass
class View:
    zoom: float = 1.0
    centre_x: float = 0.5  # As a share of the picture's width.
    centre_y: float = 0.5

    def magnify(self, factor: float) -> None:
        self.zoom = min(max(self.zoom * factor, 1.0), MOST_ZOOM)

    def pan(self, across: float, down: float) -> None:
        self.centre_x += across
        self.centre_y += down

    def lay_out(self, whole: Region, shape: float, window: tuple[int, int]) -> tuple[Region, tuple[float, ...]]:
        """The part that shows, and its left, top, width and height in the window. Keeps the view inside the picture."""
        shown_height = self.zoom * min(window[0] / shape, window[1])
        left, width, x, across = _span(whole.width, shown_height * shape, window[0], self.centre_x)
        top, height, y, down = _span(whole.height, shown_height, window[1], self.centre_y)
        self.centre_x = min(max(self.centre_x, width / whole.width / 2), 1 - width / whole.width / 2)
        self.centre_y = min(max(self.centre_y, height / whole.height / 2), 1 - height / whole.height / 2)
        return Region(left, top, width, height), (x, y, across, down)


def _span(count: int, shown_px: float, window_px: int, centre: float) -> tuple[int, int, float, float]:
    visible = min(count, max(1, round(window_px * count / shown_px)))
    first = min(max(round(centre * count - visible / 2), 0), count - visible)
    length = visible * shown_px / count
    return first, visible, (window_px - length) / 2, length


def region_for(visible: Region, whole: Region, current: Region | None) -> Region:
    """What to enhance. `current` is kept while it will do, since each change costs fusion its history."""

    def span(first: int, length: int, count: int) -> tuple[int, int]:
        start = max(first - MARGIN_PX, 0) // 8 * 8  # Whole chroma samples, and whole flow tiles.
        return start, min(-(-(first + length + MARGIN_PX - start) // 8) * 8, count - start)

    (left, width), (top, height) = span(*visible[::2], whole.width), span(*visible[1::2], whole.height)
    if (
        current
        and whole.holds(current)
        and current.holds(visible)
        and current.width * current.height < 1.3 * width * height
    ):
        return current
    return Region(left, top, width, height)
