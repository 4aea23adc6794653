"""An SDL window that draws video frames and images. It knows nothing of keys or sessions."""

import ctypes
import os
from collections.abc import Callable, Hashable
from typing import Any

import av
import numpy as np
from PIL import Image

from stream_sr.errors import StreamSRError
from stream_sr.live.picture import Converter, planes
from stream_sr.live.sdl import quietly, sdl2
from stream_sr.media import colour
from stream_sr.media.filters import ACCURATE

Box = tuple[float, float, float, float]  # Left, top, width, height.
BT470BG = 5  # The same matrix as SMPTE170M, under the number that JPEG decoders give it.
# The kinds of YUV that SDL turns into RGB itself. Any other is first converted to BT.709.
YUV_MODES = {
    (colour.BT709, colour.LIMITED): sdl2.surface.SDL_YUV_CONVERSION_BT709,
    (colour.SMPTE170M, colour.LIMITED): sdl2.surface.SDL_YUV_CONVERSION_BT601,
    (BT470BG, colour.LIMITED): sdl2.surface.SDL_YUV_CONVERSION_BT601,
    (colour.SMPTE170M, colour.FULL): sdl2.surface.SDL_YUV_CONVERSION_JPEG,
    (BT470BG, colour.FULL): sdl2.surface.SDL_YUV_CONVERSION_JPEG,
}


class NoDisplayError(StreamSRError):
    """There is no screen to open a window on."""


def _checked(result: Any) -> Any:
    if not result:
        raise StreamSRError(f"the window cannot be drawn: {sdl2.SDL_GetError().decode(errors='replace')}.")
    return result


def _rect(box: Box) -> Any:
    left, top, width, height = box
    return sdl2.SDL_Rect(round(left), round(top), round(left + width) - round(left), round(top + height) - round(top))


class Window:
    """Use it on the main thread. It stays hidden until `show`. Sizes and places are in the screen's real pixels."""

    def __init__(self, title: str) -> None:
        sdl2.SDL_SetHint(sdl2.SDL_HINT_NO_SIGNAL_HANDLERS, b"1")
        sdl2.SDL_SetHint(sdl2.SDL_HINT_RENDER_SCALE_QUALITY, b"linear")
        sdl2.SDL_SetHint(sdl2.SDL_HINT_VIDEO_MINIMIZE_ON_FOCUS_LOSS, b"0")
        with quietly():
            failed = sdl2.SDL_InitSubSystem(sdl2.SDL_INIT_VIDEO) != 0
        # With no screen, SDL falls back on a driver that draws nowhere.
        unseen = sdl2.SDL_GetCurrentVideoDriver() in (b"offscreen", b"dummy") and "SDL_VIDEODRIVER" not in os.environ
        if failed or unseen:
            raise NoDisplayError(
                "there is no display to open a window on; pass --no-window, and -o FILE to keep the picture."
            )
        flags = sdl2.SDL_WINDOW_HIDDEN | sdl2.SDL_WINDOW_RESIZABLE | sdl2.SDL_WINDOW_ALLOW_HIGHDPI
        centre = sdl2.SDL_WINDOWPOS_CENTERED
        self._window = _checked(sdl2.SDL_CreateWindow(title.encode(errors="replace"), centre, centre, 640, 480, flags))
        # Without vsync, which would add up to a refresh of delay.
        self._renderer = _checked(sdl2.SDL_CreateRenderer(self._window, -1, 0))
        sdl2.SDL_StopTextInput()
        self.full_screen, self._windowed_size = False, (640, 480)
        self._textures: dict[Hashable, tuple[Any, tuple[int, int]]] = {}
        self._drawn: set[Hashable] = set()
        self._videos: dict[str, tuple[Converter, av.VideoFrame | None]] = {}

    def show(self, width: float, height: float) -> None:
        """Appear at this size, or at the largest of its shape that fits the screen."""
        screen = sdl2.SDL_Rect(0, 0, 1280, 720)
        sdl2.SDL_GetDisplayUsableBounds(max(sdl2.SDL_GetWindowDisplayIndex(self._window), 0), screen)
        factor = min(max(1, 480 / max(width, height)), 0.95 * screen.w / width, 0.95 * screen.h / height)
        self._windowed_size = max(round(width * factor), 160), max(round(height * factor), 120)
        self._arrange()
        sdl2.SDL_ShowWindow(self._window)

    def set_full_screen(self, on: bool) -> None:
        if on == self.full_screen:
            return
        if on:
            self._windowed_size = (
                round(self.size[0] / self.pixels_per_point),
                round(self.size[1] / self.pixels_per_point),
            )
        self.full_screen = on
        self._arrange()

    def _arrange(self) -> None:
        """Sets the size even for full screen, which with no window manager (a kiosk) nothing else would."""
        index, screen = max(sdl2.SDL_GetWindowDisplayIndex(self._window), 0), sdl2.SDL_Rect()
        sdl2.SDL_GetDisplayBounds(index, screen)
        sdl2.SDL_SetWindowFullscreen(self._window, 0)
        sdl2.SDL_SetWindowSize(self._window, *((screen.w, screen.h) if self.full_screen else self._windowed_size))
        sdl2.SDL_SetWindowPosition(self._window, *[sdl2.SDL_WINDOWPOS_CENTERED_DISPLAY(index)] * 2)
        sdl2.SDL_SetWindowFullscreen(self._window, sdl2.SDL_WINDOW_FULLSCREEN_DESKTOP * self.full_screen)

    @property
    def size(self) -> tuple[int, int]:
        width, height = ctypes.c_int(), ctypes.c_int()
        sdl2.SDL_GetRendererOutputSize(self._renderer, width, height)
        return max(width.value, 1), max(height.value, 1)

    @property
    def pixels_per_point(self) -> float:
        """Mouse events are in points, which on a dense screen are larger than pixels."""
        width = ctypes.c_int()
        sdl2.SDL_GetWindowSize(self._window, width, None)
        return self.size[0] / max(width.value, 1)

    def events(self, meanwhile: Callable[[], object] = lambda: None) -> list[Any]:
        """Windows and macOS do not return from this while the window is being dragged, but keep calling `meanwhile`."""

        def on_event(_: object, pushed: Any) -> int:
            if pushed[0].type == sdl2.SDL_WINDOWEVENT and pushed[0].window.event == sdl2.SDL_WINDOWEVENT_EXPOSED:
                meanwhile()
            return 0

        events = []
        sdl2.SDL_AddEventWatch(watch := sdl2.SDL_EventFilter(on_event), None)
        while sdl2.SDL_PollEvent(event := sdl2.SDL_Event()):
            events.append(event)
        sdl2.SDL_DelEventWatch(watch, None)
        if any(event.type == sdl2.SDL_RENDER_DEVICE_RESET for event in events):  # Every texture is void.
            self._destroy(set(self._textures))
        return events

    def clear(self) -> None:
        sdl2.SDL_SetRenderDrawColor(self._renderer, 0, 0, 0, 255)
        sdl2.SDL_RenderClear(self._renderer)

    def video(self, slot: str, frame: av.VideoFrame, part: Box, place: Box, *, clip: Box | None = None) -> None:
        """Draw `part` of the frame at `place`. Each `slot` keeps its texture from one frame to the next."""
        convert, held = self._videos.get(slot) or (Converter(), None)
        known = (frame.colorspace, frame.color_range) in YUV_MODES
        matrix, range = (frame.colorspace, frame.color_range) if known else (colour.BT709, colour.LIMITED)
        sdl2.SDL_SetYUVConversionMode(YUV_MODES[matrix, range])
        key = slot, frame.width, frame.height, matrix, range
        if key not in self._textures:
            held = None
            self._create(key, sdl2.SDL_PIXELFORMAT_IYUV, (frame.width, frame.height))
        if held is not frame:
            yuv = frame
            if not known or frame.format.name != "yuv420p":
                flags = "flags=bilinear" if known else ACCURATE  # The quick way to another matrix darkens.
                yuv = convert(frame, f"scale={flags}:out_color_matrix={matrix}:out_range={range}", "format=yuv420p")
            rows = [plane if plane.strides[0] > 0 else np.ascontiguousarray(plane) for plane in planes(yuv)]
            pointers = [(plane.ctypes.data_as(ctypes.POINTER(ctypes.c_ubyte)), plane.strides[0]) for plane in rows]
            sdl2.SDL_UpdateYUVTexture(self._textures[key][0], None, *pointers[0], *pointers[1], *pointers[2])
        self._videos[slot] = convert, frame
        sdl2.SDL_RenderSetClipRect(self._renderer, clip and _rect(clip))
        self._copy(key, part, place)
        sdl2.SDL_RenderSetClipRect(self._renderer, None)

    def load(self, key: Hashable, make: Callable[[], Image.Image]) -> tuple[int, int]:
        """Get an RGBA image ready for `image`, and return its size. It is kept for as long as it is drawn."""
        if key not in self._textures:
            image = make()
            texture = self._create(key, sdl2.SDL_PIXELFORMAT_RGBA32, image.size)
            sdl2.SDL_UpdateTexture(texture, None, image.tobytes(), 4 * image.width)
            sdl2.SDL_SetTextureBlendMode(texture, sdl2.SDL_BLENDMODE_BLEND)
        return self._textures[key][1]

    def image(self, key: Hashable, place: Box, part: Box | None = None) -> None:
        self._copy(key, part, place)

    def fill(self, place: Box, shade: tuple[int, ...]) -> None:
        sdl2.SDL_SetRenderDrawColor(self._renderer, *shade[:3], 255)
        sdl2.SDL_RenderFillRect(self._renderer, _rect(place))

    def present(self) -> None:
        sdl2.SDL_RenderPresent(self._renderer)
        self._destroy(self._textures.keys() - self._drawn)
        self._drawn.clear()

    def close(self) -> None:
        sdl2.SDL_DestroyRenderer(self._renderer)
        sdl2.SDL_DestroyWindow(self._window)

    def _create(self, key: Hashable, format: int, size: tuple[int, int]) -> Any:
        texture = _checked(sdl2.SDL_CreateTexture(self._renderer, format, sdl2.SDL_TEXTUREACCESS_STREAMING, *size))
        self._textures[key] = texture, size
        return texture

    def _destroy(self, keys: set[Hashable]) -> None:
        for key in keys:
            sdl2.SDL_DestroyTexture(self._textures.pop(key)[0])

    def _copy(self, key: Hashable, part: Box | None, place: Box) -> None:
        self._drawn.add(key)
        sdl2.SDL_RenderCopy(self._renderer, self._textures[key][0], part and _rect(part), _rect(place))
