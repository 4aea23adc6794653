"""From a command's arguments to a running session."""

import os
import random
import re
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from stream_sr.errors import ModelError, StreamSRError
from stream_sr.live import addresses, cameras
from stream_sr.live.broadcast import Broadcast, is_loopback_device
from stream_sr.live.recorder import Recorder
from stream_sr.live.replay import Replay
from stream_sr.live.session import Session, say
from stream_sr.live.sinks import Y4mSink, standard_output
from stream_sr.live.sources import CameraFeed, NetworkFeed, Source, StandardInput
from stream_sr.media.container import ContainerSource
from stream_sr.outputs import require_writable


def open_source(name: str, mode: cameras.Mode, *, loop: bool = False) -> Source:
    is_file = os.path.exists(name) and not is_loopback_device(name)  # noqa: PTH110 (False for a name that is too long)
    if name == "-" or addresses.scheme_of(name) or (is_file and not name.isdecimal()):
        if mode != cameras.Mode():
            raise StreamSRError("--size, --fps and --format choose a camera's mode, and this source is not a camera.")
        if name == "-":
            return StandardInput()
        if not is_file:
            return NetworkFeed(name)
        replay = Replay(Path(name), loop=loop)
        for note in replay.reader.notes:
            say(re.sub(r"(; |\. Use )--.*", ".", note))  # Less the options of `upscale` that it names.
        return replay
    if camera := cameras.find_camera(name):
        return CameraFeed(camera, mode)
    raise StreamSRError(f"there is no file or camera {addresses.public_name(name)}; `stream-sr devices` lists cameras.")


def add_outputs(session: Session, targets: list[str], *, overwrite: bool) -> None:
    source, enhancer = session.source, session.enhancer
    files = [Path(t) for t in targets if t != "-" and not addresses.scheme_of(t) and not is_loopback_device(t)]
    if len(set(targets)) < len(targets) or len({os.path.realpath(file) for file in files}) < len(files):
        raise StreamSRError("the same output is named twice.")
    inputs = [source.reader.path] if isinstance(source, Replay) else []
    inputs += [Path("/dev/stdin")] * isinstance(source, StandardInput) + [m for m in [enhancer.settings.model] if m]
    for target in targets:
        if target == "-":
            session.add(Y4mSink(standard_output()))
        elif (path := Path(target)) in files:
            if addresses.public_name(target) != target and not path.parent.is_dir():
                raise StreamSRError(
                    f"cannot write {addresses.public_name(target)}: start a URL with rtsp:// or udp://."
                )
            require_writable(path, inputs=inputs, overwrite=overwrite)
            scale = enhancer.settings.scale
            session.add(Recorder(path, scale=scale, description=lambda: enhancer.description, overwrite=overwrite))
        elif is_loopback_device(target) and not path.is_char_device():
            raise StreamSRError(f"there is no device {target}; make one with `modprobe v4l2loopback exclusive_caps=1`.")
        else:
            session.add(Broadcast(target, alarm=session.alarm, description=lambda: enhancer.description))


def watch(
    session: Session,
    *,
    folder: Path = Path(),
    split: bool = False,
    full_screen: bool = False,
    until: Callable[[], bool] = lambda: False,
) -> None:
    """Run the session in a window, with a recording's sound."""
    from stream_sr.live.sound import Sound
    from stream_sr.live.viewer import Viewer
    from stream_sr.live.window import Window

    source, window = session.source, Window(f"stream-sr: {session.source.name}")
    session.add(viewer := Viewer(window, session, folder=folder, split=split))
    if isinstance(source, Replay) and isinstance(source.reader.source, ContainerSource):
        source.sound = sound = Sound(source.reader.source)
        if sound.unheard:
            say("there is no sound device, so the recording plays silently.")
    window.set_full_screen(full_screen)
    with running(session), closing(window):  # Closed before the sinks are waited for: its picture must not linger.
        viewer.run(until)


def show_counter(session: Session, stamps: list[float], until: Callable[[], bool]) -> None:
    """Run the session while a window shows the counter, for the camera to be pointed at."""
    from PIL import Image

    from stream_sr.live import counter
    from stream_sr.live.sdl import sdl2
    from stream_sr.live.window import Window

    window = Window("stream-sr: point the camera here")
    window.show(600, 600)
    with running(session), closing(window):
        while session.attend() and not until():
            session.stopping |= any(event.type == sdl2.SDL_QUIT for event in window.events())
            number, side = len(stamps), min(window.size)
            window.load(number, lambda: Image.fromarray(counter.marker(len(stamps), 64)).convert("RGBA"))
            window.clear()
            window.image(number, (0, 0, side, side))
            stamps.append(time.perf_counter())
            window.present()
            # Long enough that some exposure sees each number alone, and never in step with the camera.
            time.sleep(random.uniform(0.08, 0.12))


def wait(session: Session, until: Callable[[], bool] = lambda: False) -> None:
    """Run the session with no window."""
    with running(session):
        while session.attend() and not until():
            time.sleep(0.05)


@contextmanager
def running(session: Session) -> Iterator[None]:
    """Start the session and close it. A signal only asks it to stop, so a recording is always finished."""
    if (model := session.enhancer.settings.model) and not model.is_file():
        raise ModelError(f"there is no model file {model}.")
    first_asked = 0.0

    def stop(number: int, _: object) -> None:
        nonlocal first_asked
        first_asked = first_asked or time.perf_counter()
        session.stopping, session.exit_status = True, 128 + number
        if time.perf_counter() - first_asked > 1:  # Asked again, and not by a supervisor that signals twice at once.
            os._exit(session.exit_status)

    numbers = [signal.SIGINT, signal.SIGTERM]
    if sys.platform != "win32" and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As under `nohup`.
        numbers.append(signal.SIGHUP)
    handlers = {number: signal.signal(number, stop) for number in numbers}
    sys.setswitchinterval(0.001)  # The default lets a thread that is importing torch hold a frame 5 ms at each call.
    session.start()
    try:
        yield
    finally:
        session.close()
        for number, handler in handlers.items():
            signal.signal(number, handler)


@contextmanager
def prompt_exit(session: Session) -> Iterator[None]:
    """Leave at once if a thread is inside torch: nothing can interrupt it, and Python's exit would crash it."""
    try:
        yield
        print(end="", flush=True)
    except KeyboardInterrupt:
        session.exit_status = 128 + signal.SIGINT
    except (StreamSRError, BrokenPipeError) as error:
        if not session.busy:
            raise
        if isinstance(error, StreamSRError):
            say(str(error))
        session.exit_status = 1
    if session.busy:
        os._exit(session.exit_status)
    if session.exit_status:
        raise SystemExit(session.exit_status)


def summarise(session: Session) -> None:
    skipped = [f"{sink.name} skipped {sink.ring.dropped}" for sink in session.sinks if sink.ring.dropped]
    counts = [f"{session.captured} frames", f"{session.enhanced} enhanced", f"{session.dropped} dropped", *skipped]
    say(", ".join(counts) + ".")
