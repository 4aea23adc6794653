"""`--cluster` on a Ray cluster that lives on loopback and opens no socket to anywhere else."""

import socket
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from recordings import picture, read, upscale, write

from stream_sr.jobs import segments
from stream_sr.jobs.cluster import QUIET_RAY, Cluster, divide
from stream_sr.jobs.segments import Span, Work

needs_ray = pytest.mark.skipif(find_spec("ray") is None, reason="needs the cluster extra")


@pytest.fixture(autouse=True)
def quiet_ray(monkeypatch, tmp_path):
    """Ray reads these when it is first imported."""
    monkeypatch.chdir(tmp_path)
    for name, value in QUIET_RAY.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def cluster(monkeypatch):
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as short_path:  # A socket's path has a short limit.
        monkeypatch.setenv("RAY_TMPDIR", short_path)
        from ray._private.node import Node
        from ray.cluster_utils import Cluster as RayCluster

        # Even with the dashboard and usage reports off, this process would ask cloud metadata addresses where it is.
        monkeypatch.setattr(Node, "start_api_server", lambda *args, **kwargs: None)
        cluster = RayCluster(enable_token_auth=False)
        try:
            for cores in (0, 1, 1):
                cluster.add_node(num_cpus=cores, node_ip_address="127.0.0.1", include_dashboard=False, no_monitor=True)
            yield cluster
        finally:
            cluster.shutdown()


def is_writing(node):
    for process in psutil.Process(node.all_processes["raylet"][0].process.pid).children(recursive=True):
        with suppress(psutil.Error, OSError):
            if any(file.path.endswith(".part") and file.position for file in process.open_files()):
                return True
    return False


@needs_ray
def test_a_cluster_that_loses_a_worker_gives_the_result_of_one_machine(cluster, monkeypatch):
    monkeypatch.setattr(segments, "SEGMENT_FRAMES", 100)
    Path("in").mkdir()
    write("in/long.mp4", pictures=[picture(n % 256) for n in range(450)], sound="aac")
    write("in/short.avi")
    assert upscale("in", "alone", ["--lossless"], method="fusion") == 0

    def lose_a_worker():
        while not ended:
            for node in filter(is_writing, list(cluster.worker_nodes)):
                cluster.remove_node(node, allow_graceful=False)
                return

    ended = False
    with ThreadPoolExecutor() as pool:
        loss = pool.submit(lose_a_worker)
        try:
            status = upscale("in", "shared", ["--lossless", "--cluster", cluster.address], method="fusion")
        finally:
            ended = True
    assert (status, loss.exception(), len(cluster.worker_nodes)) == (0, None, 1)
    for name, count in (("long.mp4.mkv", 450), ("short.avi.mkv", 12)):
        alone, shared = (
            [(frame.pts, frame.to_ndarray().tobytes()) for frame in read(f"{folder}/{name}").frames]
            for folder in ("alone", "shared")
        )
        assert len(shared) == count and shared == alone


@needs_ray
def test_a_cluster_that_is_not_there_gets_one_line(capsys):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        assert upscale(write("in.mp4", 1), "out.mp4", ["--cluster", f"127.0.0.1:{unused.getsockname()[1]}"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "cannot join" in line


class StandInRay:
    """One node, which runs each task when it is waited for. Without the node, tasks stay pending, as Ray's do."""

    exceptions = SimpleNamespace(RayError=TimeoutError)

    def __init__(self, after_task):
        self.alive, self.after_task, self.idle_waits = True, after_task, 0

    def nodes(self):
        return [{"Alive": self.alive, "Resources": {"CPU": 1.0}}]

    def remote(self, **resources):
        return lambda function: SimpleNamespace(remote=lambda *arguments: lambda: function(*arguments))

    def wait(self, tasks, timeout):
        if not self.alive:
            self.idle_waits += 1
            assert self.idle_waits < 9, "it would wait for ever"
            return [], tasks
        result = tasks[0]()
        self.after_task(self)
        return [result], tasks[1:]

    def get(self, results):
        return results

    def cancel(self, task, force):
        pass


@pytest.mark.parametrize("mishap", ["lost every worker", "differs"])
def test_a_cluster_that_cannot_go_on_says_so_and_keeps_its_work(monkeypatch, capsys, mishap):
    def run(after_task):
        cluster = Cluster(StandInRay(after_task), "cpu")
        monkeypatch.setattr("stream_sr.jobs.cluster.connect", lambda *_: nullcontext(cluster))
        return upscale("in.mp4", "out.mp4", ["--cluster", "head:6379"])

    def befall(ray):
        if mishap == "differs":
            monkeypatch.setattr("stream_sr.settings.__version__", "7.0.0")
        else:
            ray.alive = False

    monkeypatch.setattr(segments, "SEGMENT_FRAMES", 4)
    write("in.mp4")
    assert run(befall) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert mishap in line and "carries on" in line
    assert run(lambda ray: None) == 0 and read("out.mp4").numbers == list(range(12))


@settings(derandomize=True, database=None, deadline=None)
@given(start=st.integers(7, 900), count=st.integers(0, 12), stride=st.integers(1, 5))
def test_pieces_cover_a_span_once_and_meet_where_segments_do(start, count, stride):
    work = Work(None, None, None, start=7, segment_ticks=100)
    pieces = divide(work, Span(start, None), count, stride)
    assert (pieces[0].start, pieces[-1].end) == (start, None)
    assert all(a.start < a.end == b.start and b.start % 100 == 7 for a, b in pairwise(pieces))
