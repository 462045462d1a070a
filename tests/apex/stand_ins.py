"""Small settings, and what an actor needs around it without a process of its own."""

import contextlib
import os
import threading

from tests.support import bindings_for
from tf2rl_ports.ports.apex.actor import act
from tf2rl_ports.ports.apex.cluster.client import LearnerClient
from tf2rl_ports.ports.apex.cluster.roles import ANY_LOOPBACK_PORT, checked_free, endpoint_at
from tf2rl_ports.ports.apex.messages import Welcome
from tf2rl_ports.training.configure import read_target

TINY = {
    "num_actors": 1,
    "trajectory": 4,
    "batch_size": 6,
    "queue_size": 2,
    "warmup_batches": 2,
    "replay_capacity": 1000,
    "conv_filters": [2, 2, 2],
    "hidden_units": [4],
    "head_units": [],
    "num_eval_episodes": 0,
    "execution": "plain",
}


def tiny(**values):
    return bindings_for("apex", **{**TINY, **values})


def config_of(preset="apex/cartpole", **values):
    return read_target(preset, bindings=tiny(**values)).config({})


def free_address():
    return checked_free(ANY_LOOPBACK_PORT)


class RecordingConnection:
    """Keeps what an actor sends, and notes by `clock` when it called."""

    def __init__(self, clock=lambda: 0, num_actors=1, agent_steps=0):
        self.welcome, self.clock = Welcome(num_actors, agent_steps, games=0), clock
        self.deliveries, self.pushed_at, self.copied_at = [], [], []

    def weights(self):
        self.copied_at.append(self.clock())

    def push(self, delivery):
        self.deliveries.append(delivery)
        self.pushed_at.append(self.clock())


@contextlib.contextmanager
def actor_thread(config, address, index=0):
    """A whole actor, over the real transport. Yields a list that receives its error, if it has one."""
    errors = []

    def work():
        try:
            act(LearnerClient(config, index, endpoint_at(address, os.environ)))
        except Exception as error:
            errors.append(error)

    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    yield errors
    thread.join(120)
    assert not thread.is_alive()
