"""An actor's process: joins the learner, plays until dismissed, and reports what goes wrong."""

import contextlib
import logging

import numpy as np

from tf2rl_ports.agents.apex import ApeX
from tf2rl_ports.compute.devices import Devices
from tf2rl_ports.config.resolved import Config
from tf2rl_ports.parallel.threads import Threads
from tf2rl_ports.ports.apex.actor import Actor
from tf2rl_ports.ports.apex.cluster.client import LearnerClient, Refused, RunEnded
from tf2rl_ports.ports.apex.cluster.roles import ANY_LOOPBACK_PORT, Endpoint
from tf2rl_ports.ports.apex.games import actors_env, survey
from tf2rl_ports.training.registry import port_of

logger = logging.getLogger(__name__)


def act(client: LearnerClient) -> None:
    """Returns when the learner ends the run."""
    settings, index = client.config.settings, client.index
    spaces, _ = survey(settings)
    agent = port_of(client.config).make_agent(settings, spaces, Devices())
    assert isinstance(agent, ApeX)
    # Compiled now, so that the first step does not look like a hang.
    agent.outputs(np.zeros(spaces.observation.shape, spaces.observation.dtype))
    with contextlib.suppress(RunEnded), contextlib.ExitStack() as opened:
        envs = [
            opened.enter_context(contextlib.closing(actors_env(settings, index, spaces.action_size)))
            for _ in range(settings.envs_per_actor)
        ]
        client.join()
        logger.info("Actor %d has joined the learner.", index)
        with client.reporting_errors():
            actor = Actor(settings, index, envs, agent, client)

        def cycle() -> bool:
            if not client.held_up():
                actor.step()
            return True

        # The steps run in a thread, so that this one can notice a hang, a signal or the learner's end.
        with (
            Threads([cycle], settings.stall_seconds, [f"actor {index}"]) as threads,
            client.reporting_errors(),
        ):
            while threads.working():
                client.keep_alive()
    logger.info("The learner has ended the run.")


def act_as_child(index: int, packed_config: str, port: int, token: str) -> int:
    """Returns the exit code. The learner shows any error but its own refusal."""
    config, address = Config.unpack(packed_config), ANY_LOOPBACK_PORT._replace(port=port)
    client = LearnerClient(config, index, Endpoint(address, token), patient=True)
    try:
        with client.reporting_errors(), config.in_gin():
            act(client)
    except Refused:
        raise
    except Exception:
        return 1
    return 0
