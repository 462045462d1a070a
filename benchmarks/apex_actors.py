"""How many Ape-X actors one learner serves: its real intake, against stand-in actors that replay recorded batches.

The rates are the paper's: 12,500 transitions a second from 360 actors, and 19 updates a second. The update itself
belongs on a GPU, so here it takes no time and only gives the weights a new version. All else is the learner's own
code: the server, the replay, sampling, unpacking and serialising the weights.
"""

import argparse
import contextlib
import itertools
import os
import secrets
import subprocess
import sys
import threading
import time

import numpy as np
import zmq

from tf2rl_ports.compute.runtime import start_tensorflow

start_tensorflow()

from tf2rl_ports.compute.devices import Devices  # noqa: E402
from tf2rl_ports.config.resolved import Config  # noqa: E402
from tf2rl_ports.ports.apex.actor import Actor  # noqa: E402
from tf2rl_ports.ports.apex.cluster.client import LearnerClient, RunEnded  # noqa: E402
from tf2rl_ports.ports.apex.cluster.roles import ANY_LOOPBACK_PORT, TOKEN_VARIABLE, Address, Endpoint  # noqa: E402
from tf2rl_ports.ports.apex.cluster.service import LearnerService, Source  # noqa: E402
from tf2rl_ports.ports.apex.cluster.transport import Server  # noqa: E402
from tf2rl_ports.ports.apex.games import actors_env  # noqa: E402
from tf2rl_ports.ports.apex.messages import Delivery, WeightVector, Welcome  # noqa: E402
from tf2rl_ports.ports.apex.port import ApexPort  # noqa: E402
from tf2rl_ports.training.configure import read_target  # noqa: E402

STEPS_PER_ACTOR, UPDATES = 12_500 / 360, 19


class Recorder:
    def __init__(self) -> None:
        self.welcome, self.deliveries = Welcome(1, 0, 0), list[Delivery]()
        self.weights, self.push = lambda: None, self.deliveries.append


def config_of(actors: int) -> Config:
    bindings = ["apex.replay_capacity = 100_000", "apex.prefetch_batches = 2", f"apex.num_actors = {actors}"]
    return read_target("apex/breakout_corrected", bindings=bindings).config({})


def stand_in_for(actors: int, address: Address) -> None:
    config, port, recorder = config_of(actors), ApexPort(), Recorder()
    settings = config.settings
    spaces = port.plan(settings).spaces
    env, agent = actors_env(settings, 0, spaces.action_size), port.make_agent(settings, spaces, Devices())
    actor = Actor(settings, 0, [env], agent, recorder)
    while len(recorder.deliveries) < 20:
        actor.step()
    period, batches_per_copy = (
        settings.trajectory / STEPS_PER_ACTOR,
        settings.weights_period // settings.trajectory,
    )

    token = os.environ[TOKEN_VARIABLE]
    # Each client takes three sockets, and real actors do not share a process.
    zmq.Context.instance().max_sockets = 10 * actors

    def replay(index: int) -> None:
        client = LearnerClient(config, index, Endpoint(address, token), patient=True)
        with contextlib.suppress(RunEnded):
            client.join()
            due = time.monotonic() + period * index / actors
            for number in itertools.count(index):
                time.sleep(max(due - time.monotonic(), 0))
                due = max(due, time.monotonic() - period) + period
                if number % batches_per_copy == 0:
                    client.weights()
                client.push(recorder.deliveries[number % len(recorder.deliveries)])
                while client.held_up():
                    pass

    for index in range(actors):
        threading.Thread(target=replay, args=(index,)).start()


def serve(actors: int, seconds: float) -> None:
    config, port = config_of(actors), ApexPort()
    plan = port.plan(config.settings)
    learner = port.trainer(config.settings, plan, Devices()).loop
    agent = learner.agent

    def update_elsewhere(batch: object) -> dict[str, float]:
        agent.updates, agent.latest = agent.updates + 1, {"td_error": np.ones(config.settings.batch_size)}
        return {"loss": 0.0}

    agent.update = update_elsewhere
    source = Source(lambda index: Welcome(actors, 0, 0), lambda: agent.updates, WeightVector(agent).read)
    service = LearnerService(config, learner.types, source)

    def work_for(duration: float) -> tuple[float, ...]:
        began, cpu, steps, updates = time.monotonic(), time.process_time(), 0, 0
        while (passed := time.monotonic() - began) < duration:
            while queued := service.take(0.0 if updates < UPDATES * passed else 0.005):
                learner.store(queued.delivery)
                steps += len(queued.delivery.transitions.action)
                if time.monotonic() - began > passed + 1 / UPDATES:
                    break
            if len(learner.replay) and updates < UPDATES * passed:
                learner.update()
                updates += 1
        return steps / passed, updates / passed, (time.process_time() - cpu) / passed

    token = secrets.token_hex(16)
    with contextlib.closing(Server(Endpoint(ANY_LOOPBACK_PORT, token), service.answer)) as server:
        command = [sys.executable, __file__, str(actors), f"--stand_in={server.address.port}"]
        child = subprocess.Popen(command, env={**os.environ, TOKEN_VARIABLE: token})
        try:
            while len(service.sessions) < actors and child.poll() is None:
                work_for(1)
            work_for(3)
            steps, updates, cores = work_for(seconds)
        finally:
            child.kill()
            child.wait()
    print(
        f"| {actors} | {actors * STEPS_PER_ACTOR:,.0f} | {steps:,.0f} | {updates:.1f} | {cores:.2f} |",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("actors", nargs="*", type=int, default=[45, 180, 360])
    parser.add_argument("--seconds", type=float, default=12.0)
    parser.add_argument("--stand_in", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.stand_in:
        return stand_in_for(args.actors[0], ANY_LOOPBACK_PORT._replace(port=args.stand_in))
    print(
        "| Actors | Steps/s offered | Taken in | Batches/s unpacked | The learner's cores |\n"
        + "|---" * 5
        + "|"
    )
    for actors in args.actors:
        serve(actors, args.seconds)
    return None


if __name__ == "__main__":
    main()
