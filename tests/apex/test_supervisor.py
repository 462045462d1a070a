"""The learner's watch over its actors, on a clock that the tests move."""

import json
import time
from types import SimpleNamespace

import pytest

from tests.apex.stand_ins import config_of
from tf2rl_ports.parallel import stopping
from tf2rl_ports.ports.apex.cluster import supervisor as supervisor_module
from tf2rl_ports.ports.apex.cluster.client import LearnerClient, LearnerGone
from tf2rl_ports.ports.apex.cluster.roles import Endpoint
from tf2rl_ports.ports.apex.cluster.service import LearnerService, Source
from tf2rl_ports.ports.apex.cluster.supervisor import LocalSupervisor
from tf2rl_ports.ports.apex.cluster.transport import Client, NoAnswer
from tf2rl_ports.ports.apex.messages import Welcome


class Job:
    """A learner's supervisor, whose one actor is a client in this process."""

    def __init__(self, monkeypatch):
        self.now, self.starts, self.config = 0.0, 0, config_of()
        for module in (stopping, supervisor_module):
            monkeypatch.setattr(module, "time", SimpleNamespace(monotonic=lambda: self.now, sleep=time.sleep))
        monkeypatch.setattr(LocalSupervisor, "_spawn", lambda supervisor, index: self.spawn(index))
        source = Source(lambda index: Welcome(1, 0, 0), lambda: 0, lambda: None)
        self.supervisor = LocalSupervisor(self.config, LearnerService(self.config, {}, source))
        self.supervisor.start()
        self.endpoint = Endpoint(
            self.supervisor._server.address, json.loads(self.supervisor._orders)["token"]
        )

    def spawn(self, index):
        self.starts += 1
        self.supervisor._processes[index] = SimpleNamespace(poll=lambda: None, wait=lambda seconds: 0)

    def join(self, **options):
        client = LearnerClient(self.config, 0, self.endpoint, **options)
        client.join()
        return client

    def ready_after(self, seconds):
        self.now += seconds
        return self.supervisor.ready()


@pytest.fixture
def job(monkeypatch):
    job = Job(monkeypatch)
    yield job
    job.supervisor.dismiss()
    job.supervisor.close()


def test_an_actor_is_restarted_for_its_own_silence_and_not_for_a_suspension(job, notices):
    job.join()
    assert job.ready_after(1) and job.ready_after(3600)
    assert job.starts == 1 and "silent" not in notices.text
    for _ in range(41):
        job.ready_after(1)
    assert job.starts == 2 and "Actor 0 was silent for 40 s" in notices.text


@pytest.mark.parametrize(("patient", "lost_calls"), [(False, 1), (True, 9)])
def test_an_actor_outlasts_a_suspension(job, monkeypatch, patient, lost_calls):
    """Of the whole job, which costs one call; or of its parent alone, as after Ctrl+Z."""
    client, ask, calls = job.join(patient=patient), Client.ask, []

    def suspended(*arguments):
        calls.append(arguments)
        if len(calls) <= lost_calls:
            job.now += 3600
            raise NoAnswer
        return ask(*arguments)

    monkeypatch.setattr(Client, "ask", suspended)
    monkeypatch.setattr("tf2rl_ports.ports.apex.cluster.client._RETRY_SECONDS", 0)
    client.join()
    assert len(calls) == lost_calls + 1
    if not patient:
        lost_calls = 99
        with pytest.raises(LearnerGone):
            client.join()
