"""Many inputs, mirrored into an output folder."""

import os
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from stream_sr.errors import StreamSRError
from stream_sr.jobs import first_release
from stream_sr.jobs.job import KEY_TAG, Job
from stream_sr.jobs.recording import Runner
from stream_sr.media import png
from stream_sr.media.container import open_container
from stream_sr.media.footage import SUFFIXES, is_footage
from stream_sr.media.options import PICTURE_SUFFIXES, Encoding
from stream_sr.media.plan import FORMATS, HOLDS
from stream_sr.media.writer import write_errors


@dataclass
class Summary:
    outcomes: Counter[str] = field(default_factory=Counter)
    failed: list[Path] = field(default_factory=list)
    damaged: list[Path] = field(default_factory=list)

    def lines(self) -> Iterator[str]:
        yield from (f"damaged: {path}" for path in sorted(self.damaged))
        yield from (f"failed: {path}" for path in sorted(self.failed))
        counts = {"upscaled": 0, **self.outcomes, "damaged": len(self.damaged), "failed": len(self.failed)}
        yield ", ".join(f"{count} {what}" for what, count in counts.items()) + "."


def output_name(name: str, encoding: Encoding) -> str:
    """The name itself if we write that kind of file, else the name and one more suffix: `a.avi` gives `a.avi.mp4`.

    It depends on no other file, so it stays the same as an archive grows.
    """
    path, codec = Path(name), encoding.standard or ("ffv1" if encoding.lossless else None)
    fitting = [suffix for suffix, format in FORMATS.items() if codec is None or codec in HOLDS[format]]
    if path.suffix.lower() in PICTURE_SUFFIXES:
        fitting = [".png"]
    suffix = path.suffix if path.suffix.lower() in fitting else fitting[0]
    looks_given = Path(path.stem).suffix.lower() in SUFFIXES  # `a.avi.mp4` is taken by `a.avi`.
    return name if suffix == path.suffix and not looks_given else name + suffix


def upscale_archive(inputs: list[Path], folder: Path, runner: Runner) -> Summary:
    summary = Summary()

    def fail(path: Path, message: str) -> None:
        runner.report.note(message)
        summary.failed.append(path)

    def attempt(job: Job) -> str | None:
        try:
            if (comment := _comment_if_finished(job)) is not None:
                if comment.startswith(job.settings.description):
                    return "already done"
                if not runner.overwrite:
                    return "done by another version (--overwrite redoes them)"
            with write_errors(job.output):
                job.output.parent.mkdir(parents=True, exist_ok=True)
            if runner.run(job):
                return "upscaled"
            summary.damaged.append(job.input)
        except StreamSRError as error:
            fail(job.input, str(error))
        except Exception as error:  # A fault of ours on one odd file must not stop ten thousand others.
            fail(job.input, f"{job.input} could not be upscaled: {type(error).__name__}.")
        return None

    # One folder is mirrored from inside; several inputs from the folder that holds them all.
    places = [Path(os.path.abspath(path)) for path in inputs]  # noqa: PTH100 - a link keeps its own name.
    top = Path(os.path.commonpath([place if place.is_dir() else place.parent for place in places]))
    if any(place.resolve() == folder.resolve() for place in places):
        raise StreamSRError(f"{folder} is also an input; name another output folder.")
    if not runner.cluster:
        runner.enlarge.reset()  # Loads the model, so that a bad one, or a bad device, is reported only once.
    with write_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)

    found: dict[Path, Path] = {}
    for given, place in zip(inputs, places, strict=True):
        for path in _files(given, folder, summary, runner):
            found.setdefault((place / path.relative_to(given)).relative_to(top), path)
    jobs, originals, claimed = [], {os.path.realpath(path) for path in found.values()}, dict[str, Path]()
    for relative, path in found.items():
        output = folder / relative.parent / output_name(relative.name, runner.like.encoding)
        if os.path.realpath(output) in originals:
            fail(path, f"the output of {path} would replace the input {output}; name another output folder.")
        elif (other := claimed.setdefault(str(output).casefold(), path)) != path:  # Shares often ignore case.
            fail(path, f"{path} and {other} would share the output {output}; rename one.")
        else:
            jobs.append(replace(runner.like, input=path, output=output))

    if runner.cluster:  # Short files fill a cluster only if several are in hand.
        pool = ThreadPoolExecutor(runner.cluster.slots + 1)
        try:
            summary.outcomes.update(filter(None, pool.map(attempt, jobs)))
        finally:
            runner.cluster.stop()
            pool.shutdown(cancel_futures=True)
    else:
        summary.outcomes.update(filter(None, map(attempt, jobs)))
    if not found and not summary.failed:
        raise StreamSRError(f"found no video or picture in {', '.join(map(str, inputs))}.")
    return summary


def _comment_if_finished(job: Job) -> str | None:
    """The output's comment, if some version made it from this input with these settings."""
    if job.output.is_file():
        with suppress(StreamSRError, OSError):
            if job.makes_picture:
                tags = png.read_tags(job.output)
            else:
                with open_container(job.output) as container:
                    tags = container.metadata
            tags = {name.lower(): value for name, value in tags.items()}
            if tags.get(KEY_TAG) in (job.key(), first_release.key(job)):
                return tags.get("comment", "")
    return None


def _files(given: Path, output_folder: Path, summary: Summary, runner: Runner) -> Iterator[Path]:
    """A file that was named, or a folder's videos and pictures. Hidden files and the output folder are passed over."""

    def unreadable(error: OSError) -> None:
        runner.report.note(f"cannot read {error.filename}: {error.strerror}.")
        summary.failed.append(Path(error.filename))

    if not given.is_dir():
        yield given
        return
    output, seen = output_folder.resolve(), set[Path]()
    for parent, folders, names in os.walk(given, onerror=unreadable, followlinks=True):
        if (real := Path(parent).resolve()) in seen or real == output:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for path in (Path(parent, name) for name in sorted(names) if not name.startswith(".")):
            try:
                if is_footage(path):
                    yield path
                else:
                    summary.outcomes["not video"] += 1
            except OSError as error:
                unreadable(error)
