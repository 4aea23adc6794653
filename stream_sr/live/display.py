"""What the window shows: the picture, its state, and any alarm."""

import textwrap
import time
from collections import deque
from dataclasses import dataclass, field
from statistics import median

import av
import numpy as np
from PIL import Image

from stream_sr.live import overlay
from stream_sr.live.picture import PLAIN, Converter, Picture, Region, Timing
from stream_sr.live.replay import Replay
from stream_sr.live.session import Session
from stream_sr.live.view import View
from stream_sr.live.window import Box, Window
from stream_sr.media.clock import clock_time


@dataclass
class Switches:
    """What the keys set. All of it concerns the window alone."""

    view: View = field(default_factory=View)
    bypass: bool = False
    split: float | None = None  # Where plain ends and enhanced begins, as a share of the width on show.
    frozen: bool = False
    figures: bool = False
    help: str | None = None
    message: str | None = None


class Display:
    def __init__(self, window: Window, session: Session) -> None:
        self.window, self._session, self.switches = window, session, Switches()
        self.visible = Region(0, 0, 1, 1)
        self.place: Box = (0, 0, 1, 1)
        self.timings = deque[Timing](maxlen=60)  # Of the pictures shown lately.
        self._plain, self._crop = Converter(), Converter()
        self._plain_of: tuple[av.VideoFrame, Region, av.VideoFrame] | None = None
        self._figures, self._figures_at = "", 0.0
        self._drawn: object = None

    def invalidate(self) -> None:
        self._drawn = None

    def draw(self, picture: Picture | None, alarm: str | None) -> None:
        """Draw the window, unless it would look just as it does."""
        window, switches = self.window, self.switches
        width, height = size = window.size
        if picture:
            self.visible, (left, top, across, down) = switches.view.lay_out(picture.whole, float(picture.shape), size)
            self.place = left, top, across, down
        covers = picture is not None and (picture.region or picture.whole).holds(self.visible)
        columns = self._labels(picture, covers)
        if (scene := (picture, alarm, size, self.visible, switches.split, columns)) == self._drawn:
            return
        self._drawn = scene
        window.clear()
        if picture:
            self._draw_picture(picture, covers)
        if switches.frozen:
            for edge in ((0, 0, width, 8), (0, height - 8, width, 8), (0, 0, 8, height), (width - 8, 0, 8, height)):
                window.fill(edge, overlay.BLUE)
        if alarm:
            window.load(key := (alarm, size), lambda: overlay.banner(alarm, size))
            window.image(key, (0, 0, width, height))
        for corner, labels in zip(((0, 0), (1, 0), (0, 1)), columns, strict=True):
            offset = 12
            for text, background in labels:
                offset += self._label(text, background, corner, offset) + 4
        window.present()

    def _label(self, text: str, background: overlay.Colour, corner: tuple[int, int], offset: int) -> int:
        """Draw a label `offset` pixels above or below a corner, and return its height."""
        width, height = self.window.size
        size_px = max(13, min(width // 50, height // 44))
        if "\t" not in text:
            text = textwrap.fill(text, max(10, int(1.8 * width / size_px)))
        across, down = self.window.load(
            key := (text, background, size_px), lambda: overlay.label(text, size_px, background)
        )
        left, top = width - 12 - across if corner[0] else 12, height - offset - down if corner[1] else offset
        self.window.image(key, (left, top, across, down))
        return down

    def _draw_picture(self, picture: Picture, covers: bool) -> None:
        switches, (left, top, width, height) = self.switches, self.place
        region, scale = picture.region or picture.whole, self._session.enhancer.settings.scale
        if picture.large is None or switches.bypass or not covers:
            return self._draw_plain(picture, None)
        self.window.video("large", picture.large, self._part(region, scale), self.place)
        if picture.contribution is not None and self._session.enhancer.mapping:
            shares = picture.contribution
            self.window.load(key := ("map", picture.timing.finished), lambda: _tint(shares))
            self.window.image(key, self.place, self._part(region, shares.shape[1] / region.width))
        if switches.split is not None:
            divide = left + switches.split * width
            if divide - left >= 1:
                self._draw_plain(picture, (left, top, divide - left, height))
            self.window.fill((divide - 1, top, 2, height), (255, 255, 255))
            self.window.fill((divide - 5, top + height / 2 - 20, 10, 40), (255, 255, 255))
        return None

    def _draw_plain(self, picture: Picture, clip: Box | None) -> None:
        """Bicubic, not SDL's bilinear, which would flatter the enhanced side."""
        scale = self._session.enhancer.settings.scale
        region = picture.region if picture.region and picture.region.holds(self.visible) else picture.whole
        if not self._plain_of or self._plain_of[0] is not picture.source or self._plain_of[1] != region:
            part = self._crop.crop(picture.source, region)
            self._plain_of = picture.source, region, self._plain.plain(part, scale)
        self.window.video("plain", self._plain_of[2], self._part(region, scale), self.place, clip=clip)

    def _part(self, region: Region, scale: float) -> Box:
        """Where the visible part lies in an enlargement of `region`."""
        left, top, width, height = self.visible
        return (left - region.left) * scale, (top - region.top) * scale, width * scale, height * scale

    def _labels(self, picture: Picture | None, covers: bool) -> list[list[tuple[str, overlay.Colour]]]:
        """The labels of the top left, top right and bottom left corners."""
        session, switches, source = self._session, self.switches, self._session.source
        state = [self._state(picture, covers)]
        if switches.frozen:
            state.append(("FROZEN: this picture is not live. Z lets it go.", overlay.BLUE))
        if isinstance(source, Replay):
            total = source.reader.duration_seconds
            times = (clock_time(seconds)[: None if source.paused else -2] for seconds in (source.seconds, total or 0))
            words = ["PAUSED" if source.paused else "REPLAY", " / ".join(times) if total else next(times)]
            words += [f"speed {source.speed:g}"] * (source.speed != 1) + ["loop"] * source.loop
            state.append(("   ".join(words), overlay.BLUE if source.paused else overlay.BLACK))
        if switches.view.zoom > 1:
            state.append((f"zoom {switches.view.zoom:.1f}", overlay.BLACK))
        if session.enhancer.mapping:
            state.append(("green: where earlier frames contributed", overlay.BLACK))
        if switches.help:
            state.append((switches.help, overlay.BLACK))
        right = [("REC", overlay.RED)] * any(sink.takes_every_frame and not sink.ring.closed for sink in session.sinks)
        if switches.figures:
            right.append((self._current_figures(), overlay.BLACK))
        notices = [(notice, overlay.AMBER) for notice in session.notices()]
        return [state, right, notices + [(switches.message or "", overlay.BLACK)] * bool(switches.message)]

    def _state(self, picture: Picture | None, covers: bool) -> tuple[str, overlay.Colour]:
        enhancer = self._session.enhancer
        if self.switches.bypass:
            return "ENHANCEMENT OFF: bypass", overlay.AMBER
        if picture is None or picture.level == PLAIN or not covers:
            warming = enhancer.preparing and not enhancer.changes and not enhancer.trouble
            return f"ENHANCEMENT OFF: {'warming up' if warming else 'plain bicubic'}", overlay.AMBER
        words = f"ENHANCED x{enhancer.settings.scale}: {picture.level}"
        return words if self.switches.split is None else f"plain on the left | {words} on the right", overlay.GREEN

    def _current_figures(self) -> str:
        now = time.perf_counter()
        if now - self._figures_at > 0.5:
            recent = [timing for timing in self.timings if now - timing.arrived < 2]
            rows = [("rate", "0 /s")]
            if len(recent) > 1:
                latency_ms = [1000 * (timing.handed["window"] - timing.arrived) for timing in recent]
                rows = [("rate", f"{(len(recent) - 1) / (recent[-1].arrived - recent[0].arrived):.1f} /s")]
                rows += [("latency", f"{median(latency_ms):.1f} ms"), ("worst", f"{max(latency_ms):.1f} ms")]
                rows += [(stage, f"{ms:.1f} ms") for stage, ms in recent[-1].stage_ms.items()]
            rows.insert(1, ("dropped", f"{self._session.dropped} of {self._session.captured}"))
            self._figures, self._figures_at = "\n".join(map("\t".join, rows)), now
        return self._figures


def _tint(shares: np.ndarray) -> Image.Image:
    image = Image.new("RGBA", shares.shape[::-1], (0, 255, 90))
    image.putalpha(Image.fromarray((150 * shares.clip(0, 1)).astype(np.uint8)))
    return image
