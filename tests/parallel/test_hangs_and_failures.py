import json
from types import SimpleNamespace

import pytest

from tf2rl_ports.errors import BadInput, RunFailure
from tf2rl_ports.parallel import stopping
from tf2rl_ports.parallel.processes import Failure


def test_silence_adds_up_but_leaves_out_a_suspension(monkeypatch):
    moments = iter([0, 0.5, 1.25, 3601.25, 3601.5, 3602, 3602.5])
    monkeypatch.setattr(stopping, "time", SimpleNamespace(monotonic=lambda: next(moments)))
    silence = stopping.Watchdog()
    assert [silence.seconds() for _ in range(4)] == [0.5, 1.25, 2.25, 2.5]
    silence.reset()
    assert [silence.seconds(), silence.seconds()] == [0, 0.5]


def arrived(error):
    return Failure(*json.loads(json.dumps(Failure.of(error)))).error("Rank 1")


def test_a_users_error_arrives_with_its_traceback_and_its_cause():
    def simulate():
        try:
            {}["wind"]
        except KeyError as error:
            raise OSError("the simulator broke") from error

    with pytest.raises(OSError) as caught:
        simulate()
    error = arrived(caught.value)
    assert type(error) is RunFailure and str(error).startswith("Rank 1 failed: Traceback")
    assert all(
        part in str(error) for part in (__file__, "in simulate", "KeyError: 'wind'", "simulator broke")
    )


@pytest.mark.parametrize("kind", [BadInput, RunFailure])
def test_our_own_errors_keep_their_kind_and_notes(kind):
    error = kind("Too small.")
    error.add_note("Raise it.")
    assert (type(arrived(error)), str(arrived(error))) == (kind, "Rank 1 failed: Too small. Raise it.")
