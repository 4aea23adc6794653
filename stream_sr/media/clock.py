"""Turns a file's timestamps into times that rise."""

from collections import deque
from fractions import Fraction

import av

TICKS_PER_SECOND = 120_000  # Exact for milliseconds, for 24, 25, 30, 50 and 60 frames a second, and for their NTSC kin.
TIME_BASE = Fraction(1, TICKS_PER_SECOND)
LONGEST_PAUSE = 60 * TICKS_PER_SECOND  # In a broadcast stream, a longer one is the clock being set.
REORDER_FRAMES = 24  # No codec stores a frame further than this from its place in the showing order.


def ticks(seconds: float | Fraction) -> int:
    return round(seconds * TICKS_PER_SECOND)


def clock_time(seconds: float) -> str:
    minutes, rest = divmod(round(max(seconds, 0), 1), 60)
    return f"{minutes // 60:.0f}:{minutes % 60:02.0f}:{rest:04.1f}"


class PacketClock:
    """Rewrites video packets' times in ticks, so that they run on where the clock restarts or wraps.

    It needs no decoding, so skipping through a file gives the same times as playing it.
    """

    def __init__(self, step: int, *, counted: bool, may_jump: bool) -> None:
        self._step = step
        self._counted = counted  # The file has no showing times, only an order of storage.
        self._may_jump = may_jump
        self.offsets = [0]  # What was added to each stretch of the file.
        self._recent: deque[int] = deque(maxlen=REORDER_FRAMES)
        self.end = 0

    def stamp(self, packet: av.Packet) -> int:
        """Rewrite the packet's times, and return its place."""
        packet.rescale_ts(av.AVRational(1, TICKS_PER_SECOND))
        raw = packet.dts if self._counted or packet.pts is None else packet.pts
        place = self.end if raw is None else raw + self.offsets[-1]
        if not packet.is_discard:  # Else an edit list hides it, and its time may be any.
            if self._recent and (
                self._goes_back(place, packet) or (self._may_jump and place > self.end + LONGEST_PAUSE)
            ):
                self.offsets.append(self.offsets[-1] + self.end - place)
                place = self.end
            self._recent.append(place)
            if place == max(self._recent):
                self.end = place + (packet.duration or self._step)
        packet.pts, packet.dts = None if packet.pts is None else packet.pts + self.offsets[-1], place
        return place

    def _goes_back(self, place: int, packet: av.Packet) -> bool:
        """Further than reordering explains. That is counted in frames, as a pause may fall between any two."""
        if packet.is_keyframe:
            return place < max(self._recent)
        return len(self._recent) == REORDER_FRAMES and place < min(self._recent)


class FrameClock:
    """Gives decoded frames strictly rising times. A fault moves only the frames beside it."""

    def __init__(self, step: int) -> None:
        self._step = step
        self._stated: int | None = None
        self._time: int | None = None
        self._repeats = 0

    def next(self, stated: int | None) -> int:
        self._repeats = self._repeats + 1 if stated == self._stated else 0
        if self._time is None:
            self._time = stated or 0
        elif stated is None or self._repeats > 1:  # No clock, or one that has stopped.
            self._time += self._step
        elif self._repeats:
            self._time += self._step // 2
        else:  # Matroska counts in milliseconds.
            self._time = max(stated, self._time + min(TICKS_PER_SECOND // 1000, self._step // 2))
        self._stated = stated
        return self._time
