"""Options of the commands that read a live source."""

from typing import Annotated

from typer import Option

Size = Annotated[str | None, Option(metavar="WxH", help="The camera's frame size.")]
Fps = Annotated[float | None, Option(metavar="N", help="The camera's frames a second.")]
Format = Annotated[str | None, Option(metavar="mjpeg|yuyv", help="How the camera sends its frames.")]
Outputs = Annotated[
    list[str] | None,
    Option(
        "--output",
        "-o",
        metavar="FILE|URL|-",
        help="A .mkv, .mp4 or .mov file, rtsp://, udp://, a V4L2 loopback device, or - for Y4M. May be repeated.",
    ),
]
NoWindow = Annotated[bool, Option("--no-window", help="Show nothing on screen.")]
