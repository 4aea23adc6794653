"""Upscales each picture at the best level that is ready and can keep up, and plainly when there is none."""

import gc
import time
from collections import deque
from dataclasses import asdict, replace
from statistics import fmean
from threading import Event
from typing import TYPE_CHECKING, NamedTuple

import av

from stream_sr.errors import StreamSRError
from stream_sr.live.picture import STALE_SECONDS, Converter, Picture, Region, Timing, planes
from stream_sr.settings import Settings
from stream_sr.stream import Worker

if TYPE_CHECKING:
    from stream_sr.upscaler import Upscaler

MOST_DEBT_SECONDS = 0.25  # Step down when work has outrun the frames by this much.
MOST_DEBT_PER_FRAME = 0.1  # So that one stall, or two, is forgiven.
HEADROOM = 0.85  # Step up only to a level that takes less than this share of a frame's time.
FIRST_HEADROOM = 1.25  # The first trial shares the cores with start-up, so reads slow. Debt corrects a wrong guess.
RETRY_SECONDS = (1.0, 30.0)  # The wait between trials doubles from the first to the second.
SLOW_START_SECONDS = 4.5


class Level(NamedTuple):
    settings: Settings
    upscaler: "Upscaler"
    format: str  # The pixel format that it has been warmed up on; another may need compiling.


def name_of(settings: Settings) -> str:
    return settings.method if settings.method != "fusion" else "custom model" if settings.model else settings.preset


def build(settings: Settings) -> "Upscaler":
    from stream_sr.upscaler import Upscaler

    return Upscaler(**asdict(settings))


class Enhancer:
    """Call it on one thread. Loading, compiling and timing a level (a trial) happen on another, so never hold it up.

    Any thread may call `choose`, and set `sharpen`, `region` and `mapping`.
    """

    def __init__(self, settings: Settings, *, pinned: bool) -> None:
        self.settings = settings
        self.pinned = pinned
        self.sharpen = settings.sharpen
        self.region: Region | None = None  # Enhance only this part.
        self.mapping = False  # Whether to fill in `Picture.contribution`.
        self.trouble: str | None = None
        self.fatal: StreamSRError | None = None  # The settings cannot work at all: a bad model or device.
        self.changes = 0  # Counts the trials that ended with a level to use.
        self._level: Level | None = None
        self._found: Level | None = None
        self._upscalers: dict[Settings, Upscaler] = {}
        self._trial: Worker | None = None
        self._trial_started = self._next_trial = 0.0
        self._retry_seconds = RETRY_SECONDS[0]
        self._governed = settings, pinned
        self._sample: av.VideoFrame | None = None
        self._seen, self._closed = Event(), Event()
        self._gaps = deque[float](maxlen=30)
        self._frame_seconds, self._debt = 1 / 30, 0.0
        self._last: Picture | None = None
        self._lately: tuple[Timing, ...] = ()  # Replaced whole, since a trial reads it.
        self._made_with: object = None
        self._crop, self._plain = Converter(), Converter()

    def start(self) -> None:
        self._try(self._ladder())

    def close(self) -> None:
        self._closed.set()

    def choose(self, preset: str | None) -> None:
        """Hold to a preset, or with None go back to the best that keeps up."""
        self.settings, self.pinned = replace(self.settings, preset=preset or "balanced"), preset is not None

    @property
    def has_presets(self) -> bool:
        return self.settings.method == "fusion" and not self.settings.model

    @property
    def preparing(self) -> bool:
        return self._trial is not None and self._trial.is_alive()

    @property
    def notice(self) -> str | None:
        if self.preparing and not self.changes and time.perf_counter() - self._trial_started > SLOW_START_SECONDS:
            return self.trouble or "still warming up; on a first run, compiling takes up to a minute."
        return self.trouble

    @property
    def description(self) -> str:
        level = self._level
        return replace(level.settings if level else self.settings, sharpen=self.sharpen).description

    @property
    def path(self) -> str:
        """Which kernels run, and where."""
        return level.upscaler.path if (level := self._level) else "FFmpeg's bicubic on the CPU"

    def note(self, gap_seconds: float) -> None:
        """Learn the source's pace from the time between two frames that differ."""
        if gap_seconds < STALE_SECONDS:
            self._gaps.append(gap_seconds)
        if len(self._gaps) >= 5:
            self._frame_seconds = fmean(self._gaps)

    def __call__(self, picture: Picture) -> Picture:
        picture.timing.started = time.perf_counter()
        frame, region = picture.source, self.region
        if region and picture.whole.holds(region) and region != picture.whole:
            frame, picture.region = self._crop.crop(frame, region), region
        self._govern(frame)
        level, last, self._lately = self._level, self._last, (*self._lately[-7:], picture.timing)
        made_with = level, picture.region, self.sharpen, self.mapping
        if last and last.fresh == picture.fresh and made_with == self._made_with:
            # A repeated frame brings nothing new. Fused again, its noise would pass for detail.
            picture.large, picture.level, picture.contribution = last.large, last.level, last.contribution
        elif level:
            try:
                self._enhance(level, frame, picture)
            except Exception as error:
                self._level = None
                self._fail(level.settings, error)
        if picture.large is None:
            picture.large = self._plain.plain(frame, self.settings.scale)
        self._last, self._made_with = picture, made_with
        picture.timing.finished = time.perf_counter()
        return picture

    def _enhance(self, level: Level, frame: av.VideoFrame, picture: Picture) -> None:
        upscaler, last, name = level.upscaler, self._last, name_of(level.settings)
        alike = last and (last.take, last.level, last.region) == (picture.take, name, picture.region)
        if not (last and alike and last.fresh < picture.fresh):
            upscaler.reset()
        if self.sharpen is not None and level.settings.method == "fusion" and upscaler.sharpen != self.sharpen:
            upscaler.sharpen = self.sharpen
        large = upscaler(frame, siting=picture.geometry.siting)
        picture.contribution = upscaler.contribution() if self.mapping else None
        picture.timing.stage_ms = upscaler.stage_ms
        picture.large, picture.level = large, name
        overrun = time.perf_counter() - picture.timing.started - self._frame_seconds
        self._debt = max(0.0, self._debt + min(overrun, MOST_DEBT_PER_FRAME))

    def _fail(self, settings: Settings, error: Exception) -> None:
        reason = (str(error).splitlines() or [type(error).__name__])[0].rstrip(".")
        self.trouble = f"{name_of(settings)} failed, and is off until it works again: {reason}."
        self._upscalers.pop(settings, None)
        self._postpone()

    def _ladder(self) -> list[Settings]:
        """The levels that may be used, best first."""
        settings, pinned = self._governed
        return [settings, replace(settings, preset="fast")] if self.has_presets and not pinned else [settings]

    def _govern(self, frame: av.VideoFrame) -> None:
        """Take up what a trial has found, step down from what is too slow, and start the next trial when it is due."""
        before, self._sample = self._sample, frame
        self._seen.set()
        resized = before is not None and (before.width, before.height) != (frame.width, frame.height)
        if resized or self._governed != (self.settings, self.pinned):
            self._governed, self._next_trial, self._retry_seconds = (self.settings, self.pinned), 0.0, RETRY_SECONDS[0]
        if self.preparing:
            return self._keep_usable(frame)
        ladder = self._ladder()
        if self._found:
            self._level, self._found, self._debt = self._found, None, 0.0
        self._keep_usable(frame)
        if self._level and self._level.settings == ladder[0]:
            self.trouble = None
        elif time.perf_counter() >= self._next_trial:
            current = self._level and self._level.settings
            self._try(ladder[: ladder.index(current)] if current in ladder else ladder)
        return None

    def _keep_usable(self, frame: av.VideoFrame) -> None:
        if not (level := self._level):
            return
        if level.format != frame.format.name:
            self._level, self._next_trial = None, 0.0
        elif self._debt > MOST_DEBT_SECONDS and not self.pinned:
            self._level, self.trouble = None, self._too_slow()
            self._postpone()
            if lower := [s for s in self._ladder()[1:] if s != level.settings and not self.preparing]:
                self._try(lower)

    def _too_slow(self) -> str:
        return f"this machine cannot keep up at {name_of(self.settings)}, so it has stepped down."

    def _postpone(self, at_least_seconds: float = 0.0) -> None:
        self._next_trial = time.perf_counter() + max(self._retry_seconds, at_least_seconds)
        self._retry_seconds = min(2 * self._retry_seconds, RETRY_SECONDS[1])

    def _try(self, candidates: list[Settings]) -> None:
        self._trial_started = time.perf_counter()
        self._trial = Worker("trial", lambda: self._find_level(candidates))

    def _find_level(self, candidates: list[Settings]) -> None:
        self._seen.wait(0.5)  # Importing torch holds up every other thread, so the first picture goes ahead.
        for settings in candidates:
            try:
                if self._closed.is_set() or self._try_level(settings):
                    return
            except Exception as error:
                if isinstance(error, StreamSRError) and not self._upscalers and not self.changes:
                    self.fatal = error
                    return
                self._fail(settings, error)

    def _try_level(self, settings: Settings) -> bool:
        first_use = settings not in self._upscalers
        upscaler = self._upscalers[settings] = build(settings) if first_use else self._upscalers[settings]
        timed, frame = self._sample is not None and not self.pinned, self._sample or _blank()
        for attempt in range(6):  # The first two may compile: one has no history, and one has.
            started = time.perf_counter()
            upscaler(frame)
            seconds, warm = self._seconds_alone(started, time.perf_counter()), attempt >= 2 * first_use
            headroom = HEADROOM if self.changes else FIRST_HEADROOM
            fits = seconds < headroom * self._frame_seconds or (attempt >= 1 and not timed)
            if (attempt >= 1 and fits) or (warm and seconds > 4 * self._frame_seconds) or self._closed.is_set():
                break
        if first_use and settings.method == "fusion" and not (strength := upscaler.sharpen):
            upscaler.sharpen = 1.0  # Else the key that turns it on would compile that stage while the picture waits.
            upscaler(frame)
            upscaler.sharpen = strength
        upscaler.reset()
        if first_use:
            gc.freeze()  # Else each full collection walks torch's objects, and costs several frames.
        if not fits:
            self.trouble = self._too_slow()
            self._postpone(50 * seconds)  # Trials take from the picture on show, so they get a small share of the time.
            return False
        self._found = Level(settings, upscaler, frame.format.name)
        self.changes += 1
        return True

    def _seconds_alone(self, start: float, end: float) -> float:
        """What a trial's frame would take by itself: while a live one is in hand too, it has half the processor."""
        shared = sum(max(0.0, min(live.finished or end, end) - max(live.started, start)) for live in self._lately)
        return end - start - shared / 2


def _blank() -> av.VideoFrame:
    """Something to warm up on before the source has sent anything."""
    frame = av.VideoFrame(640, 480, "yuv420p")
    for plane in planes(frame):
        plane[:] = 128
    return frame
