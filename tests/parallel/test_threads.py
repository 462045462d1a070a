import threading
import time

import pytest

from tf2rl_ports.errors import RunFailure
from tf2rl_ports.parallel.threads import Threads


def workers_alive():
    return [thread for thread in threading.enumerate() if thread.name.startswith("worker ")]


def test_a_pause_finds_every_worker_between_cycles():
    inside, cycles = set(), []

    def cycle():
        inside.add(threading.get_ident())
        time.sleep(0.001)
        cycles.append(1)
        inside.remove(threading.get_ident())
        return True

    with Threads([cycle] * 16, stall_seconds=60) as threads:
        while len(cycles) < 500 and threads.working():
            with threads.paused():
                count = len(cycles)
                time.sleep(0.01)
                assert (inside, len(cycles)) == (set(), count)
    assert not workers_alive()


def test_one_workers_error_ends_all_and_prevents_a_save():
    saves = []
    with pytest.raises(ZeroDivisionError) as caught, Threads([lambda: True, lambda: 1 / 0], 60) as threads:
        while len(workers_alive()) > 1:
            time.sleep(0.01)
        with threads.paused():
            saves.append(1)
    assert caught.value.__notes__ == ["Raised in worker 1."]
    assert not saves
    assert not workers_alive()


def test_a_worker_that_hangs_is_named():
    release = threading.Event()
    with pytest.raises(RunFailure, match="worker 0 hangs in wait"), Threads([release.wait], 0.2) as threads:
        try:
            while threads.working():
                pass
        finally:
            release.set()
