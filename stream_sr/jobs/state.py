"""The folder of an output's unfinished work: who may write it, which work in it counts, and when it goes."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import av
from filelock import FileLock, Timeout

from stream_sr.errors import StreamSRError
from stream_sr.jobs import first_release, journal
from stream_sr.jobs.job import Job
from stream_sr.media.plan import VideoPlan
from stream_sr.media.writer import write_errors
from stream_sr.outputs import whole_file

MAKERS = "makers.txt"  # The description of each version that worked on the journal beside it, one to a line.


def state_folder(output: Path) -> Path:
    """Where unfinished work for `output` is kept."""
    digest = hashlib.sha256(os.fsencode(output.name)).hexdigest()[:8]
    return output.with_name(f".{output.name[:48]}.{digest}.stream-sr")


@contextmanager
def claim(job: Job, key: str, plan: VideoPlan, header: bytes, note: Callable[[str], None]) -> Iterator[Path]:
    """This job's own folder. Other work for the same output is kept until the block succeeds.

    `header` is the encoder's. Packets can follow one another only under one header, from one build of the encoder.
    """
    root = state_folder(job.output)
    encoder = hashlib.sha256(f"{av.__version__} {plan.rate} {plan.coded_size} {plan.format}".encode() + header)
    folder = root / f"v{journal.FORMAT_VERSION}-{key}-{encoder.hexdigest()[:8]}"
    with write_errors(job.output):
        root.mkdir(exist_ok=True)
        try:
            lock = FileLock(root / "lock").acquire(blocking=False)
        except Timeout:
            raise StreamSRError(f"another stream-sr is writing {job.output}.") from None
        finished = False
        try:
            with lock:
                if not folder.exists() and _holds_work(root):
                    if old := first_release.saved_work(root, job, plan):
                        add_maker(old, first_release.description(job))
                        old.rename(folder)
                    else:
                        note(
                            f"{job.output}: the saved work is for another input, other settings or another encoder, "
                            f"so work starts anew. The old work stays in {root} until the output is finished."
                        )
                folder.mkdir(exist_ok=True)
                yield folder
                finished = True
        finally:
            if finished or not _holds_work(root):
                shutil.rmtree(root, ignore_errors=True)


def _holds_work(root: Path) -> bool:
    return any(path.stat().st_size for path in root.glob("v*/*") if path.name != MAKERS)


def add_maker(folder: Path, description: str) -> list[str]:
    """Note who works on the journal from now on. Returns the others who have."""
    path = folder / MAKERS
    lines = path.read_text(errors="replace").splitlines() if path.exists() and journal.segments(folder) else []
    others = [line for line in lines if line != description]
    if description not in lines:
        with whole_file(path) as partial:
            partial.write_text("\n".join([*others, description]))
    return others
