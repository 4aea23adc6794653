"""Spreads a job's segments over the user's own Ray cluster. Every node must see the files at the same paths."""

import logging
import os
import re
import socket
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from math import ceil
from typing import Any

import av
from filelock import FileLock

from stream_sr.errors import StreamSRError
from stream_sr.jobs import journal
from stream_sr.jobs.segments import Enlarger, Span, Work, upscale_span
from stream_sr.media.clock import ticks
from stream_sr.media.reader import Reader

TASKS_PER_SLOT = 8  # Evens out unequal workers. No more, as a file with no index is skimmed from its start by each.
QUIET_RAY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # On any system, this keeps Ray from finding our address by opening a socket to a public DNS server. A process that
    # only joins a cluster takes its address from the node that it runs on.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


def divide(work: Work, span: Span, segment_count: int, stride: int) -> list[Span]:
    """Cut a span at every `stride` segments. The last piece keeps its end, as the stated length may be wrong."""
    last = segment_count if span.end is None else work.segment_of(span.end)
    cuts = [work.start_of(segment) for segment in range(work.first_segment(span) + stride, last, stride)]
    starts, ends = [span.start, *cuts], [*cuts, span.end]
    return [Span(a, b, span.keep_bytes * (a == span.start)) for a, b in zip(starts, ends, strict=True)]


def _build(work: Work) -> tuple[str, str]:
    """The versions and weights that this machine would use."""
    return work.job.settings.description, av.__version__


def run_on_worker(work: Work, span: Span, key: str, build: tuple[str, str]) -> str | None:
    """Returns what went wrong, if anything: Ray would wrap an exception in a traceback."""
    try:
        if not work.folder.is_dir():
            raise StreamSRError(f"{work.folder.parent.parent} is not shared with it.")
        if (work.job.key(), _build(work)) != (key, build):
            raise StreamSRError(f"its stream-sr, PyAV, model or {work.job.input} differs from this machine's.")
        # A worker that was given up for lost may still be writing.
        with FileLock(work.folder / f"{work.first_segment(span)}.lock"):
            # A lost worker's finished segments stand. The one in hand is redone, so that the result is the same.
            for segment, path in journal.segments(work.folder).items():
                if segment == work.first_segment(span) and path.suffix == ".done":
                    span = Span(work.start_of(segment + 1), span.end)
            upscale_span(work, span, Reader(work.job.input, work.job.reading), Enlarger(work.job), lambda _: None)
    except (StreamSRError, OSError) as error:
        return f"on the worker {socket.gethostname()}: {error}"
    return None


def _workers(ray: Any) -> list[dict[str, float]]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]


class Cluster:
    """A task takes a GPU if there are any, and otherwise as many cores as the smallest node has."""

    def __init__(self, ray: Any, device: str) -> None:
        nodes = _workers(ray)
        with_gpus = [node for node in nodes if node.get("GPU")] if device != "cpu" else []
        if not nodes or (device.startswith("cuda") and not with_gpus):
            raise StreamSRError(f"the cluster has no worker{' with a GPU' if nodes else ''}.")
        cores = min(node["CPU"] // node["GPU"] for node in with_gpus) if with_gpus else min(n["CPU"] for n in nodes)
        self.slots = int(sum(n["GPU"] for n in with_gpus) if with_gpus else sum(n["CPU"] // cores for n in nodes))
        self.stopped = False
        self._ray, self._device = ray, "cuda" if with_gpus else "cpu"
        self._task = ray.remote(num_cpus=cores, num_gpus=int(bool(with_gpus)), max_retries=5)(run_on_worker)

    def stop(self) -> None:
        self.stopped = True

    def upscale(
        self, work: Work, spans: list[Span], key: str, duration_seconds: float | None, progress: Callable[[int], None]
    ) -> None:
        job, model = work.job, work.job.settings.model
        settings = replace(job.settings, device=self._device, model=model and model.absolute())
        job = replace(job, input=job.input.absolute(), output=job.output.absolute(), settings=settings)
        work = replace(work, job=job, folder=work.folder.absolute())
        count = ceil(ticks(duration_seconds or 0) / work.segment_ticks)
        stride = max(1, ceil(count / (TASKS_PER_SLOT * self.slots)))
        pieces = (piece for span in spans for piece in divide(work, span, count, stride))
        build = _build(work)
        waiting = [self._task.remote(work, piece, key, build) for piece in pieces]
        try:
            while waiting:
                progress(work.start_of(sum(path.suffix == ".done" for path in journal.segments(work.folder).values())))
                ready, waiting = self._ray.wait(waiting, timeout=0.5)
                for fault in filter(None, self._ray.get(ready)):
                    raise StreamSRError(f"{job.input} failed {fault}")
                # Ray keeps a task that no node can take waiting for ever.
                if waiting and not any(self._device == "cpu" or node.get("GPU") for node in _workers(self._ray)):
                    raise StreamSRError(f"the cluster has lost every worker that could upscale {job.input}.")
        except self._ray.exceptions.RayError as error:
            raise StreamSRError(
                f"the cluster could not upscale {job.input} ({type(error).__name__}); "
                "check that its workers are up and have stream-sr installed."
            ) from error
        finally:
            for task in waiting:
                self._ray.cancel(task, force=True)


@contextmanager
def connect(address: str, device: str) -> Iterator[Cluster]:
    """Join a running cluster. This never starts one."""
    if not (match := re.fullmatch(r"\[?([\w.:-]+?)\]?:(\d{1,5})", address)):
        raise StreamSRError("give the cluster's address as HOST:PORT, as it was given to `ray start`.")
    os.environ.update(QUIET_RAY)
    try:
        import ray
    except ImportError:
        raise StreamSRError("--cluster needs Ray: in a clone of stream-sr, pip install '.[cluster]'.") from None
    try:
        socket.create_connection((match[1], int(match[2])), timeout=10).close()  # Ray would keep trying for minutes.
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, OverflowError, RuntimeError, ray.exceptions.RayError) as error:
        cause = str(error).partition("\n")[0].rstrip(".")
        raise StreamSRError(f"cannot join the Ray cluster at {address} ({cause}); run on one of its nodes.") from error
    try:
        yield Cluster(ray, device)
    finally:
        ray.shutdown()
