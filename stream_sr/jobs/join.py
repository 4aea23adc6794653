"""Joins the journal's video to the input's other tracks, as the output."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path

import av

from stream_sr.jobs.job import KEY_TAG, Job
from stream_sr.media.plan import VideoPlan, format_of
from stream_sr.media.reader import Reader
from stream_sr.media.tracks import Tracks
from stream_sr.media.writer import enhanced_tags, open_output, write_errors


def rehearse(job: Job, plan: VideoPlan, reader: Reader, note: Callable[[str], None]) -> bytes:
    """Refuse what the output cannot hold now, not after hours. Returns the encoder's header."""
    format = format_of(job.output)
    with write_errors(job.output), av.open(io.BytesIO(), "w", format, metadata_errors="surrogateescape") as trial:
        header = plan.add_stream(trial).codec_context.extradata or b""
        with closing(Tracks(reader, trial, first=0, strip_metadata=job.strip_metadata)) as tracks:
            trial.start_encoding()
    for text in tracks.notes:
        note(text)
    return header


def join(
    path: Path, job: Job, plan: VideoPlan, reader: Reader, packets: Iterator[av.Packet], *, description: str, key: str
) -> None:
    """Write `packets`, of which there is at least one, and the other tracks to `path`, and sync it."""
    first = next(packets)
    with open_output(path, format_of(job.output)) as output:
        video = plan.add_stream(output)
        with closing(Tracks(reader, output, first=first.pts or 0, strip_metadata=job.strip_metadata)) as tracks:
            kept = {name: value for name, value in tracks.tags.items() if name.lower() != KEY_TAG}
            output.metadata.update(enhanced_tags(description, kept) | {KEY_TAG: key})
            tracks.mux(video, chain([first], packets))
    with path.open("rb+") as file:
        os.fsync(file)
