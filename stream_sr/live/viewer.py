"""The window's loop, and its keys and mouse."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from stream_sr.errors import StreamSRError
from stream_sr.live import snapshot
from stream_sr.live.display import Display
from stream_sr.live.picture import PLAIN, Picture
from stream_sr.live.recorder import Recorder
from stream_sr.live.replay import Replay
from stream_sr.live.sdl import sdl2
from stream_sr.live.session import Session
from stream_sr.live.sinks import Sink
from stream_sr.live.view import View, region_for
from stream_sr.live.window import Window
from stream_sr.settings import PRESETS
from stream_sr.stream import Worker

POLL_SECONDS = 0.02  # Between looks at the keys while no picture comes.
MESSAGE_SECONDS = 3.0
SEEK_SECONDS = 5.0


class Binding(NamedTuple):
    shown: str
    purpose: str
    actions: Mapping[str, Callable[[], object]]  # By SDL's name for the key.
    repeats: bool = False  # Whether holding the key does it again.


def _dated_stem() -> str:
    return f"stream-sr-{datetime.now():%Y%m%d-%H%M%S-%f}"[:-3]


class Viewer(Sink):
    def __init__(self, window: Window, session: Session, *, folder: Path, split: bool = False) -> None:
        super().__init__("window")
        self._window, self._session, self._folder = window, session, folder
        self._display = Display(window, session)
        self._switches = self._display.switches
        self._switches.split = 0.5 if split else None
        self._picture: Picture | None = None  # On show.
        self._latest: Picture | None = None
        self._recorder: Recorder | None = None
        self._saving: Worker | None = None
        self._message_until = 0.0
        self._dragging_split = False
        self._bindings = self._bind()

    def _bind(self) -> list[Binding]:
        switches, enhancer, source = self._switches, self._session.enhancer, self._session.source

        def toggle(owner: object, name: str, on: object = True, off: object = False) -> Callable[[], None]:
            return lambda: setattr(owner, name, on if getattr(owner, name) is off else off)

        def zoom(factor: float) -> Callable[[], None]:
            return lambda: switches.view.magnify(factor)

        def pan(across: int, down: int) -> Callable[[], None]:
            return lambda: switches.view.pan(0.1 * across / switches.view.zoom, 0.1 * down / switches.view.zoom)

        zooms = dict.fromkeys(("+", "=", "Keypad +"), zoom(1.25)) | dict.fromkeys(("-", "Keypad -"), zoom(0.8))
        pans = {"Left": pan(-1, 0), "Right": pan(1, 0), "Up": pan(0, -1), "Down": pan(0, 1)}
        freeze = toggle(switches, "frozen")
        bindings = [
            Binding("B", "bypass", {"B": toggle(switches, "bypass")}),
            Binding("S", "before and after; drag the line", {"S": toggle(switches, "split", 0.5, None)}),
            Binding("+  -  wheel", "zoom", zooms, repeats=True),
            Binding("arrows  drag", "pan", pans, repeats=True),
            Binding("0", "whole picture", {"0": lambda: setattr(switches, "view", View())}),
            Binding("Z  Space" if source.live else "Z", "freeze", {"Z": freeze, "Space": freeze}),
            Binding("C", "snapshot", {"C": self._snapshot}),
            Binding("R", "record", {"R": self._record}),
            Binding("[  ]", "softer, sharper", {"[": lambda: self._sharpen(-0.1), "]": lambda: self._sharpen(0.1)}),
            Binding("P", "next preset", {"P": self._next_preset}),
            Binding("M", "map of earlier frames", {"M": toggle(enhancer, "mapping")}),
            Binding("I", "figures", {"I": toggle(switches, "figures")}),
            Binding("F", "full screen", {"F": lambda: self._window.set_full_screen(not self._window.full_screen)}),
        ]
        if isinstance(source, Replay):
            seeks = {"PageUp": lambda: source.seek(-SEEK_SECONDS), "PageDown": lambda: source.seek(SEEK_SECONDS)}
            bindings += [
                Binding("Space", "pause", {"Space": source.toggle_pause}),
                Binding(",  .", "step back, forward", {",": lambda: source.step(back=True), ".": source.step}),
                Binding("PgUp  PgDn", f"{SEEK_SECONDS:g} s back, forward", seeks),
                Binding("Home", "to the start", {"Home": lambda: source.seek(-source.seconds)}),
                Binding(
                    "1  2",
                    "slower, faster",
                    {"1": lambda: source.change_speed(-1), "2": lambda: source.change_speed(1)},
                ),
                Binding("L", "loop", {"L": toggle(source, "loop")}),
            ]
        return [
            *bindings,
            Binding("H", "this help", dict.fromkeys(("H", "F1"), self._help)),
            Binding("Esc", "leave help and full screen", {"Escape": self._escape}),
            Binding("Q", "quit", {"Q": self._quit}),
        ]

    def run(self, until: Callable[[], bool]) -> None:
        """Show pictures until the session is over."""
        session, switches, enhancer = self._session, self._switches, self._session.enhancer
        started = time.perf_counter()
        shown_for: object = None
        wanted: object = None
        while session.attend() and not until():
            self._take(POLL_SECONDS)
            picture = self._picture
            # A source that is slow to start gets an empty window meanwhile; one that fails at once gets none.
            if shown_for != (state := "picture" if picture else "wait" if time.perf_counter() - started > 1 else None):
                scale, shown_for = enhancer.settings.scale, state
                height = scale * picture.source.height if picture else 480
                self._window.show(height * float(picture.shape if picture else 4 / 3), height)
                self._tell("H shows the keys; Q quits", 2 * MESSAGE_SECONDS)
            for event in self._window.events(meanwhile=self._draw):
                self._handle(event)
            self._draw()
            if picture := self._picture:
                alone = switches.view.zoom > 1 and all(sink is self or sink.ring.closed for sink in session.sinks)
                enhancer.region = region_for(self._display.visible, picture.whole, enhancer.region) if alone else None
            before = wanted
            wanted = enhancer.region, enhancer.sharpen, enhancer.mapping, enhancer.settings, enhancer.changes
            if wanted != before and isinstance(session.source, Replay):
                session.source.refresh()

    def _take(self, timeout_seconds: float) -> None:
        self._latest = self.ring.get(timeout_seconds) or self._latest
        if not (self._switches.frozen and self._picture):
            self._picture = self._latest

    def _draw(self) -> None:
        self._take(0)
        session, switches, picture = self._session, self._switches, self._picture
        if time.perf_counter() > self._message_until:
            switches.message = None
        # A frozen window is marked already, but must still tell of a source that is lost.
        self._display.draw(picture, session.alarm(session.newest if switches.frozen else picture))
        if picture and self.name not in picture.timing.handed:
            picture.timing.handed[self.name] = time.perf_counter()
            self._display.timings.append(picture.timing)

    def finish(self, hurried: Callable[[], bool]) -> None:
        if self._saving:
            self._saving.join(10)

    def _handle(self, event: Any) -> None:
        switches, (left, _, width, height) = self._switches, self._display.place
        if event.type == sdl2.SDL_QUIT:
            self._quit()
        elif event.type in (sdl2.SDL_WINDOWEVENT, sdl2.SDL_RENDER_TARGETS_RESET, sdl2.SDL_RENDER_DEVICE_RESET):
            self._display.invalidate()
        elif event.type == sdl2.SDL_KEYDOWN:
            key = sdl2.SDL_GetKeyName(event.key.keysym.sym).decode(errors="replace")
            binding = next((binding for binding in reversed(self._bindings) if key in binding.actions), None)
            if binding and (binding.repeats or not event.key.repeat):
                binding.actions[key]()
        elif event.type == sdl2.SDL_MOUSEWHEEL:
            switches.view.magnify(1.25**event.wheel.y)
        elif event.type == sdl2.SDL_MOUSEBUTTONDOWN and switches.split is not None:
            distance = abs(event.button.x * self._window.pixels_per_point - left - switches.split * width)
            self._dragging_split = distance < 40 or switches.view.zoom == 1
        elif event.type == sdl2.SDL_MOUSEMOTION and event.motion.state & sdl2.SDL_BUTTON_LMASK and self._picture:
            density, visible, whole = self._window.pixels_per_point, self._display.visible, self._picture.whole
            if self._dragging_split and switches.split is not None:
                switches.split = min(max((event.motion.x * density - left) / width, 0.0), 1.0)
            else:
                across, down = -density * event.motion.xrel / width, -density * event.motion.yrel / height
                switches.view.pan(across * visible.width / whole.width, down * visible.height / whole.height)

    def _tell(self, message: str, seconds: float = MESSAGE_SECONDS) -> None:
        self._switches.message, self._message_until = message, time.perf_counter() + seconds

    def _quit(self) -> None:
        self._session.stopping = True

    def _help(self) -> None:
        text = "\n".join(f"{binding.shown}\t{binding.purpose}" for binding in self._bindings)
        self._switches.help = None if self._switches.help else text

    def _escape(self) -> None:
        self._switches.help = None
        self._window.set_full_screen(False)

    def _sharpen(self, by: float) -> None:
        enhancer = self._session.enhancer
        if enhancer.settings.method != "fusion":
            return self._tell(f"{enhancer.settings.method} does not sharpen")
        strength = replace(enhancer.settings, sharpen=enhancer.sharpen).sharpen_strength
        enhancer.sharpen = min(max(round(strength + by, 2), 0.0), 1.0)
        return self._tell(f"sharpen {enhancer.sharpen:g}")

    def _next_preset(self) -> None:
        enhancer, cycle = self._session.enhancer, (None, *PRESETS, None)
        if not enhancer.has_presets:
            return self._tell("presets choose among the shipped models of fusion")
        enhancer.choose(preset := cycle[cycle.index(enhancer.settings.preset if enhancer.pinned else None) + 1])
        return self._tell(f"preset {preset or 'automatic'}")

    def _snapshot(self) -> None:
        """Save the picture on show, on another thread: the disk may be slow."""
        picture, stem = self._picture, _dated_stem()
        if picture is None or (large := picture.large) is None:
            return

        def save() -> None:
            if earlier:  # One at a time, so that no two choose one name.
                earlier.join()
            try:
                path, description = snapshot.unused_path(self._folder, stem, ".png"), self._session.enhancer.description
                if picture.level == PLAIN:
                    description = f"{description.partition(':')[0]}: plain bicubic"
                snapshot.save_png(snapshot.to_image(large, float(picture.geometry.pixel_aspect)), path, description)
                self._session.tell(f"saved {path}")
                self._tell(f"saved {path.name}")
            except (StreamSRError, OSError) as error:
                self.failure = f"a snapshot was not saved: {error}"
                self._tell(self.failure)

        earlier = self._saving
        self._saving = Worker("snapshot", save)

    def _record(self) -> None:
        enhancer = self._session.enhancer
        if self._recorder and not self._recorder.ring.closed:
            self._recorder.close()
            return self._tell(f"stopped recording {self._recorder.name}")
        path = self._folder / f"{_dated_stem()}.mkv"  # No look at the disk, which may be slow. It replaces no file.
        self._recorder = Recorder(path, scale=enhancer.settings.scale, description=lambda: enhancer.description)
        self._session.add(self._recorder)
        self._session.tell(f"recording {path}")
        return self._tell(f"recording {path.name}")
