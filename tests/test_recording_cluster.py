"""`--cluster` on a Ray cluster that lives on loopback and opens no socket to anywhere else."""

import socket
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from recordings import picture, read, upscale, write

from stream_sr.jobs import segments
from stream_sr.jobs.cluster import QUIET_RAY, divide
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
        from ray.cluster_utils import Cluster

        # Even with the dashboard and usage reports off, this process would ask cloud metadata addresses where it is.
        monkeypatch.setattr(Node, "start_api_server", lambda *args, **kwargs: None)
        cluster = Cluster(enable_token_auth=False)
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


@settings(derandomize=True, database=None, deadline=None)
@given(start=st.integers(7, 900), count=st.integers(0, 12), stride=st.integers(1, 5))
def test_pieces_cover_a_span_once_and_meet_where_segments_do(start, count, stride):
    work = Work(None, None, None, start=7, segment_ticks=100)
    pieces = divide(work, Span(start, None), count, stride)
    assert (pieces[0].start, pieces[-1].end) == (start, None)
    assert all(a.start < a.end == b.start and b.start % 100 == 7 for a, b in pairwise(pieces))
