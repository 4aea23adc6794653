"""The process behind `broadcast.Broadcast`. It reads one line of JSON and then Y4M, and reports on standard output."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import suppress
from io import BufferedIOBase
from itertools import chain
from typing import Any, cast

import av

from stream_sr.live import addresses, y4m
from stream_sr.live.encoding import live_plan
from stream_sr.live.picture import Geometry
from stream_sr.media.clock import TIME_BASE, ticks
from stream_sr.media.writer import Encoder, enhanced_tags

CRF = 20
RETRY_SECONDS = 0.5
OPTIONS = {
    "rtsp": {"rtsp_transport": "tcp", "timeout": "3000000"},
    # A stated length lets the receiver show a frame without waiting for the start of the next.
    "mpegts": {"pkt_size": "1316", "flush_packets": "1", "omit_video_pes_length": "0"},
}


def send(request: dict[str, Any], geometry: Geometry, frames: Iterator[av.VideoFrame]) -> None:
    """Connect, and send frames until they end."""
    if (first := next(frames, None)) is None:
        return
    format, started = request["format"], time.perf_counter()
    with av.open(request["target"], "w", format=format, container_options=OPTIONS.get(format, {})) as container:
        if format in OPTIONS:
            tags = enhanced_tags(request["description"])
            container.metadata.update(title=tags["comment"][:200], service_provider="stream-sr")
            encode = Encoder(live_plan(first, geometry, crf=CRF), container).encode
        else:  # A loopback device takes the samples as they are.
            stream = container.add_stream("rawvideo", geometry.rate, time_base=TIME_BASE)
            stream.width, stream.height, stream.pix_fmt, encode = first.width, first.height, "yuv420p", stream.encode
        container.start_encoding()
        print(flush=True)
        pts = -1
        for frame in frames:  # Not `first`, which grew old while connecting.
            frame.pts = pts = max(ticks(time.perf_counter() - started), pts + ticks(0.001))
            frame.time_base = TIME_BASE
            container.mux(encode(frame))


def main() -> None:
    if not (line := sys.stdin.buffer.readline()):
        return
    request, received = json.loads(line), y4m.read(cast(BufferedIOBase, sys.stdin.buffer))
    header, _ = opening = next(received)

    def tagged(frame: av.VideoFrame) -> av.VideoFrame:
        frame.colorspace, frame.color_primaries = request["matrix"], request["primaries"]
        frame.color_trc = request["transfer"]
        return frame

    frames = (tagged(frame) for _, frame in chain([opening], received))
    while True:
        try:
            send(request, header.geometry, frames)
            return
        except av.FFmpegError as error:
            final = addresses.is_refusal(error) or request["format"] not in OPTIONS  # Trying again would not help.
            print("!" * final + addresses.why_unreachable(error), flush=True)
            if final:
                sys.exit(1)
        retry_at = time.perf_counter() + RETRY_SECONDS
        next((frame for frame in frames if time.perf_counter() > retry_at), None)


if __name__ == "__main__":
    with suppress(BrokenPipeError, StopIteration):  # The parent has gone.
        main()
