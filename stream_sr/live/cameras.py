"""Cameras and capture cards, through FFmpeg's input device for this system."""

import errno
import re
import sys
from dataclasses import dataclass
from typing import NamedTuple

import av

from stream_sr.errors import SettingsError, StreamSRError
from stream_sr.settings import require_choice

DRIVER = {"darwin": "avfoundation", "win32": "dshow"}.get(sys.platform, "v4l2")
# These make a driver log a camera's modes, and stop. AVFoundation does so when it is asked for one that is lacking.
LISTING = {"v4l2": {"list_formats": "all"}, "dshow": {"list_options": "true"}, "avfoundation": {"video_size": "1x1"}}


class Camera(NamedTuple):
    address: str  # As the driver names it.
    name: str


@dataclass(frozen=True, kw_only=True)
class Mode:
    """What to ask of a camera. Whatever is unset is the driver's choice."""

    size: str | None = None
    fps: float | None = None
    format: str | None = None

    def __post_init__(self) -> None:
        if self.size is not None and not re.fullmatch(r"[1-9]\d{0,3}x[1-9]\d{0,3}", self.size):
            raise SettingsError(f"size is {self.size!r}; use WIDTHxHEIGHT, such as 640x480.")
        if self.fps is not None and not 0 < self.fps <= 1000:
            raise SettingsError(f"fps is {self.fps:g}; use a value above 0, up to 1000.")
        if self.format is not None:
            require_choice("format", self.format, ("mjpeg", "yuyv"))


def list_cameras() -> list[Camera]:
    try:
        devices = av.enumerate_input_devices(DRIVER)
    except av.FFmpegError:  # DirectShow's way of saying that there are none.
        return []
    if DRIVER == "v4l2":  # It gives no media types, and keeps no order.
        devices = sorted((d for d in devices if _gives_pictures(d.name)), key=lambda d: (len(d.name), d.name))
    else:  # AVFoundation lists the screens too, and one must never be shown or sent out in a camera's place.
        devices = [d for d in devices if "video" in d.media_types and not d.description.startswith("Capture screen")]
    return [Camera(device.name, device.description) for device in devices]


def _gives_pictures(path: str) -> bool:
    """A USB camera has a second V4L2 device of the same name, for metadata."""
    try:
        av.open(path, format="v4l2", options=LISTING["v4l2"]).close()
    except av.FFmpegError as error:
        return isinstance(error, av.ExitError)  # How a listing ends.
    return True


def find_camera(wanted: str) -> Camera | None:
    """By number, by path or by part of its name. On Linux, number N is /dev/videoN."""
    if DRIVER == "v4l2" and (wanted.isdecimal() or wanted.startswith(("/dev/video", "/dev/v4l/"))):
        path = f"/dev/video{wanted}" if wanted.isdecimal() else wanted
        return Camera(path, path)
    cameras = list_cameras()
    if wanted.isdecimal():
        return cameras[int(wanted)] if int(wanted) < len(cameras) else None
    exact = [camera for camera in cameras if wanted in camera]
    found = exact or [camera for camera in cameras if wanted and wanted.lower() in camera.name.lower()]
    if len(found) > 1:  # The wrong camera must never be shown.
        raise StreamSRError(f"{len(found)} cameras match {wanted!r}; choose by number from `stream-sr devices`.")
    return found[0] if found else None


def find_again(camera: Camera, earlier: list[Camera]) -> Camera | None:
    """Where a lost camera is now, if that is sure. Its number may have passed to another, so this goes by its name."""
    listed = next((other for other in earlier if other.address == camera.address), None)
    if listed is None:  # A path such as /dev/v4l/by-id/..., which only ever leads to one camera.
        return camera
    then, now = ({other for other in found if other.name == listed.name} for found in (earlier, list_cameras()))
    candidates = {listed} & now or now - then
    return candidates.pop() if len(candidates) == 1 and len(now) == len(then) else None


def request(camera: Camera, mode: Mode) -> tuple[str, dict[str, str]]:
    """The name and the options to open it with, as the `ffmpeg-devices` manual gives them."""
    options = {"video_size": mode.size, "framerate": mode.fps and f"{mode.fps:g}"}
    if DRIVER == "v4l2":
        address = camera.address
        options["input_format"] = "yuyv422" if mode.format == "yuyv" else mode.format
    else:
        if mode.format == "mjpeg":  # DirectShow takes it only as a codec to force, which PyAV cannot pass on.
            raise SettingsError("--format mjpeg works only on Linux; here, --size and --fps choose the camera's mode.")
        address = f"video={camera.address}" if DRIVER == "dshow" else f"{camera.address}:none"
        options["pixel_format"] = mode.format and "yuyv422"
    if DRIVER == "avfoundation":  # Its default, 29.97, is one that most cameras refuse.
        options["framerate"] = options["framerate"] or "30"
    if DRIVER == "dshow":  # The default 3 MB is less than one raw 1080p frame.
        options["rtbufsize"] = "32M"
    return address, {key: value for key, value in options.items() if value}


def list_modes(camera: Camera) -> list[str]:
    """FFmpeg tells a camera's modes only in its log, and then fails to open it."""
    address, _ = request(camera, Mode())
    level, reason = av.logging.get_level(), "it lists no modes"
    av.logging.set_level(av.logging.INFO)
    av.logging.set_skip_repeated(False)
    try:
        with av.logging.Capture() as log:
            av.open(address, format=DRIVER, options=LISTING[DRIVER]).close()
    except av.FFmpegError as error:
        reason = why_unusable(error) if isinstance(error, OSError) else reason
    finally:
        av.logging.set_level(level)
    return modes_in("".join(text for _, _, text in log)) or [reason]


def modes_in(log: str) -> list[str]:
    lines = (re.sub(r"^(Raw|Compressed) *: *(\w+) :.*:", r"\2:", line) for line in log.splitlines())
    return [" ".join(line.split()) for line in lines if re.search(r"\dx\d|}x{", line) and "not supported" not in line]


def why_unusable(error: av.FFmpegError) -> str:
    """The cause and the cure. Only V4L2 passes on the system's reason."""
    if error.errno == errno.EBUSY:
        return "it is busy; close the other program that is using it"
    if error.errno in (errno.EACCES, errno.EPERM):
        return "permission was refused; add your user to the `video` group and log in again"
    if error.errno in (errno.ENOENT, errno.ENODEV, errno.ENXIO, errno.ENOTTY):
        return "there is no such camera; `stream-sr devices` lists those that are plugged in"
    if DRIVER != "v4l2" and error.errno == errno.EIO:
        return "it is in use, lacks this mode, or is barred by the system's camera privacy setting"
    return f"{error.strerror}; `stream-sr devices` lists its modes"
