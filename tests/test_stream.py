import itertools
import threading

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_sr.ring import Ring
from stream_sr.stream import stream


@settings(derandomize=True, deadline=None)
@given(capacity=st.integers(1, 5), puts=st.lists(st.booleans()))
def test_live_ring_keeps_the_newest_and_accounts_for_the_rest(capacity, puts):
    dropped, read = [], []
    ring = Ring(capacity, live=True, on_drop=dropped.append)
    for item, put in enumerate(puts):
        if put:
            ring.put(item)
        elif (got := ring.get(0)) is not None:
            read.append(got)
        assert len(ring) <= capacity
    ring.close()
    held = list(ring)
    assert sorted(dropped + read) + held == [item for item, put in enumerate(puts) if put]
    assert read == sorted(read)
    assert ring.dropped == len(dropped)


def test_file_stream_keeps_every_result_in_order():
    results = []
    stream(range(200), lambda n: None if n % 3 else 2 * n, results.append)
    assert results == list(range(0, 400, 6))


def test_live_stream_skips_to_the_newest():
    started, all_read, results = threading.Event(), threading.Event(), []

    def source():
        yield 0
        started.wait()
        yield from range(1, 10)
        all_read.set()

    def process(n):
        started.set()
        all_read.wait()
        return n

    ring = Ring(1, live=True)
    stream(source(), process, results.append, ring=ring)
    assert (results, ring.dropped) == ([0, 9], 8)


def test_a_silent_source_does_not_hold_up_an_interrupt():
    def source():
        yield 0
        released.wait(60)
        ended.set()

    def interrupt(_):
        raise KeyboardInterrupt

    released, ended = threading.Event(), threading.Event()
    with pytest.raises(KeyboardInterrupt):
        stream(source(), interrupt, print)
    assert not ended.is_set()
    released.set()


@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
@pytest.mark.parametrize("failing", ["source", "process", "sink"])
def test_an_error_anywhere_is_raised_and_ends_every_thread(failing, error):
    def step(name, n):
        if name == failing and n == 20:
            raise error
        return n

    before, results = set(threading.enumerate()), []
    with pytest.raises(error):
        stream(
            (step("source", n) for n in itertools.count()),
            lambda n: step("process", n),
            lambda n: results.append(step("sink", n)),
        )
    assert set(threading.enumerate()) <= before
    if failing == "source":
        assert results == list(range(20))
