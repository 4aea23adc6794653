"""A recording's sound, kept in step with its picture."""

from collections.abc import Iterator
from contextlib import suppress

import av

from stream_sr.live.sdl import quietly, sdl2
from stream_sr.media.clock import TIME_BASE
from stream_sr.media.container import ContainerSource, open_container

RATE, BYTES_PER_SAMPLE = 48_000, 4  # Stereo, 16 bits.
AHEAD_SECONDS = 1.2  # Outlasts the gap between frames down to one a second.
MOST_DRIFT_SECONDS = 0.06  # About what can be noticed between lips and voice.


def _open_loudspeaker() -> int:
    """SDL's number for it, or 0."""
    with quietly():
        sdl2.SDL_InitSubSystem(sdl2.SDL_INIT_AUDIO)
        device: int = sdl2.SDL_OpenAudioDevice(None, 0, sdl2.SDL_AudioSpec(RATE, sdl2.AUDIO_S16SYS, 2, 512), None, 0)
    sdl2.SDL_PauseAudioDevice(device, 0)
    return device


class Sound:
    """Plays the first sound track, if there are both a track and a loudspeaker. The picture's clock leads."""

    def __init__(self, source: ContainerSource) -> None:
        self._path, self._origin = source.path, float((source.origin or 0) * TIME_BASE)
        self._chunks: Iterator[bytes] | None = None
        self._queued_to = 0.0
        with open_container(source.path) as container:
            has_track = bool(container.streams.audio)
        self._device = _open_loudspeaker() if has_track else 0
        self.unheard = has_track and not self._device

    def follow(self, seconds: float) -> None:
        """Be playing the sound that belongs at `seconds`."""
        if not self._device:
            return
        queued_seconds = sdl2.SDL_GetQueuedAudioSize(self._device) / BYTES_PER_SAMPLE / RATE
        drift = self._queued_to - queued_seconds - seconds
        if self._chunks is None or abs(drift) > MOST_DRIFT_SECONDS:
            self.hush()
            self._chunks, self._queued_to = self._from(seconds), seconds
        while self._queued_to < seconds + AHEAD_SECONDS:
            chunk = next(self._chunks)
            sdl2.SDL_QueueAudio(self._device, chunk, len(chunk))
            self._queued_to += len(chunk) / BYTES_PER_SAMPLE / RATE

    def hush(self) -> None:
        self._chunks = None
        sdl2.SDL_ClearQueuedAudio(self._device)

    def _from(self, seconds: float) -> Iterator[bytes]:
        """Samples from exactly `seconds` on, with silence in the track's gaps and after its end."""
        silence, place = bytes(RATE // 100 * BYTES_PER_SAMPLE), round((seconds + self._origin) * RATE)
        resampler = av.AudioResampler("s16", "stereo", RATE)
        with suppress(av.FFmpegError, ValueError), open_container(self._path) as container:  # Damage ends in silence.
            container.seek(max(round((place / RATE - 0.2) * av.time_base), 0))
            for decoded in container.decode(audio=0):
                for frame in resampler.resample(decoded):
                    start = place if frame.time is None else round(frame.time * RATE)
                    while start - place >= RATE // 100:
                        yield silence
                        place += RATE // 100
                    late = place - start if place - start >= RATE // 100 else 0  # Less is a container's rounding.
                    yield (chunk := frame.to_ndarray().tobytes()[late * BYTES_PER_SAMPLE :])
                    place += len(chunk) // BYTES_PER_SAMPLE
        while True:
            yield silence
