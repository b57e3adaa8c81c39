"""`time_limit` stops a computation that would never end, and leaves nothing behind."""

import contextlib
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from fuzzer.oracle.deadline import time_limit


def spin():
    while True:
        with contextlib.suppress(Exception):
            sum(range(1000))


def in_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


either_thread = pytest.mark.parametrize("run", [lambda function: function(), in_thread], ids=["main", "other"])


@either_thread
@pytest.mark.parametrize("seconds", [0.01, 0, -1])
def test_an_endless_loop_is_stopped_though_it_swallows_exceptions(run, seconds):
    def limited():
        with time_limit(seconds):
            spin()

    with pytest.raises(TimeoutError, match=f"more than {seconds} s"):
        run(limited)


@either_thread
def test_a_limit_fires_again_if_it_is_swallowed(run):
    def limited():
        with time_limit(0.01):
            with contextlib.suppress(BaseException):
                spin()
            spin()

    with pytest.raises(TimeoutError):
        run(limited)


@either_thread
def test_the_blocks_own_error_passes_through_and_nothing_is_left(run):
    def limited():
        threads = set(threading.enumerate())
        with pytest.raises(KeyError), time_limit(1000):
            raise KeyError
        return set(threading.enumerate()) - threads

    handlers = [signal.getsignal(number) for number in (signal.SIGVTALRM, signal.SIGALRM)]
    assert not run(limited)
    assert signal.getitimer(signal.ITIMER_VIRTUAL)[0] == 0
    assert [signal.getsignal(number) for number in (signal.SIGVTALRM, signal.SIGALRM)] == handlers
