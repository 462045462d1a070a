"""An actor's loop, which is the paper's Algorithm 1, and the process that runs it until the learner dismisses it."""

import contextlib
from collections.abc import Iterator, Sequence

import gymnasium as gym
import numpy as np

from tf2rl_ports.agents.apex import ApeX
from tf2rl_ports.compute.devices import Devices
from tf2rl_ports.compute.numpy_network import NumpyNetwork
from tf2rl_ports.config.resolved import Config
from tf2rl_ports.envs.make import protocol_of
from tf2rl_ports.envs.player import Player
from tf2rl_ports.errors import logger
from tf2rl_ports.parallel.threads import Threads
from tf2rl_ports.policy.policy import own_action
from tf2rl_ports.ports.apex.cluster.client import LearnerClient, Refused, RunEnded
from tf2rl_ports.ports.apex.cluster.roles import ANY_LOOPBACK_PORT, Endpoint
from tf2rl_ports.ports.apex.games import actors_env, survey
from tf2rl_ports.ports.apex.messages import Delivery, Report, WeightVector, Welcome
from tf2rl_ports.ports.apex.settings import ApexSettings
from tf2rl_ports.ports.apex.stages import TERMINAL
from tf2rl_ports.ports.apex.transitions import NStepWindows, Step, actors_errors, fold
from tf2rl_ports.rl.exploration import epsilon_greedy
from tf2rl_ports.rl.packing import Packer
from tf2rl_ports.rl.seeds import derived_seed, stream
from tf2rl_ports.training.registry import port_of


class Actor:
    """Plays its environments with recent weights, and sends transitions to the learner.

    It computes each observation's values once, and uses them both to act and for the first priorities.
    """

    def __init__(
        self, settings: ApexSettings, index: int, envs: Sequence[gym.Env], agent: ApeX, learner: LearnerClient
    ) -> None:
        self.agent, self._learner, self._weights = agent, learner, WeightVector(agent)
        self._steps, self._weights_period = 0, settings.weights_period or settings.trajectory
        numbered = enumerate(envs, start=index * len(envs))
        self.envs = [ActorEnv(settings, number, env, learner.welcome) for number, env in numbered]
        agent.numpy_network = self._numpy_network = NumpyNetwork.for_agent(agent) if agent.use_xla else None
        agent.reset()
        self._refresh_q_values(self.envs)

    def step(self) -> None:
        if self._steps % self._weights_period == 0 and (vector := self._learner.weights()) is not None:
            self._weights.load(vector)
            if self._numpy_network:
                self._numpy_network.read_weights()
            self._refresh_q_values(self.envs)
        self._steps += 1
        steps = [env.play(self.choose(env)) for env in self.envs]
        self._refresh_q_values(self.envs)
        for env, (step, ended) in zip(self.envs, steps, strict=True):
            step = step._replace(next_value=env.q.max())
            if ended:
                env.begin_episode()
                self.agent.reset()
                self._refresh_q_values([env])
            for delivery in env.deliveries(step, ended):
                self._learner.push(delivery)

    def choose(self, env: "ActorEnv") -> int:
        if not self.agent.acts_in_python:
            return epsilon_greedy(env.q, env.epsilon, env.rng)
        self.agent.epsilon, self.agent.previous_action = env.epsilon, env.previous_action
        return int(own_action(self.agent, env.player.observation, env.rng))

    def _refresh_q_values(self, envs: Sequence["ActorEnv"]) -> None:
        agent = self.agent
        if len(envs) == 1 or agent.numpy_network or agent.acts_in_python:
            for env in envs:
                agent.previous_action = env.previous_action
                env.q = agent.outputs(env.player.observation)
            return
        observations = [env.player.observation for env in envs]
        inputs = agent.inputs_for(observations, [env.previous_action for env in envs])
        for env, q in zip(envs, agent.execute(agent.policy_outputs, inputs, xla=agent.use_xla), strict=True):
            env.q = q


class ActorEnv:
    """One of an actor's environments, with its steps and games that the learner has yet to hear of.

    `number` counts the environments of all actors, and each explores as an actor of that number would.
    """

    q: np.ndarray
    """The values of the present observation."""

    def __init__(self, settings: ApexSettings, number: int, env: gym.Env, welcome: Welcome) -> None:
        self._settings, self._number = settings, number
        self._count = welcome.num_actors * settings.envs_per_actor
        self._games = welcome.games // settings.envs_per_actor
        # An actor that rejoins a run must not play its first games again.
        purpose = ("actor", number, welcome.agent_steps)
        self.player = Player(env, derived_seed(settings.seed, *purpose, "environment"))
        self.rng = stream(settings.seed, *purpose, "explore")
        self.sender = settings.sender(settings.trajectory, stream(settings.seed, *purpose, "send"))
        self._windows, self._packer = NStepWindows(settings.n_step), Packer(self.player.spaces.observation)
        self._state, self.previous_action = self._packer.pack(self.player.observation), 0
        # Only the learner knows the rewards' scale, so it is then sent them raw, and sets the priorities.
        self._learner_normalizes = protocol_of(env).get("normalize_rewards", False)
        self._clips = settings.clips_rewards and not self._learner_normalizes
        self._sets_priorities = settings.priorities_from == "actors" and not self._learner_normalizes
        self._unsent_steps, self._unsent_returns, self.unsent_reports = 0, list[float](), list[Report]()
        self._return = self._chosen_q_ever = self._greedy_q_in_game = 0.0

    @property
    def epsilon(self) -> float:
        return self._settings.exploration(self._number, self._count, self._games)

    def play(self, action: int) -> tuple[Step, bool]:
        """The step, which still lacks its next value, and whether it ended the episode."""
        observation, reward, terminated, truncated = self.player.step(action)
        terminal, next_state = self.player.info.get(TERMINAL, terminated), self._packer.pack(observation)
        step = Step(self._state, self.previous_action, action, reward, terminal, next_state, self.q[action])
        self._state, self.previous_action = next_state, action
        self._unsent_steps += 1
        self._chosen_q_ever += float(step.value)
        self._greedy_q_in_game += float(self.q.max())
        if self._learner_normalizes:
            self._return = self._settings.discount_factor * self._return + reward
            self._unsent_returns.append(self._return)
        return step, terminated or truncated

    def begin_episode(self) -> None:
        for score, length in self.player.reset():
            # The origin never resets the first of these sums.
            means = (self._chosen_q_ever / length, self._greedy_q_in_game / length)
            self.unsent_reports.append(Report(self._unsent_steps, score, length, self.epsilon, *means))
            self._games, self._greedy_q_in_game = self._games + 1, 0.0
        self._state, self.previous_action, self._return = self._packer.pack(self.player.observation), 0, 0.0

    def deliveries(self, step: Step, episode_ends: bool) -> Iterator[Delivery]:
        """Those that this step completes."""
        for windows in self.sender.add(self._windows.add(step, episode_ends)):
            rows = fold(windows, self._settings.discount_factor, self._clips)
            errors = actors_errors(windows, rows) if self._sets_priorities else None
            yield Delivery(rows, errors, self._unsent_steps, self.unsent_reports, self._unsent_returns)
            self._unsent_steps, self._unsent_returns, self.unsent_reports = 0, [], []


def act(client: LearnerClient) -> None:
    """Joins the learner, and reports to it what goes wrong. Returns when the learner ends the run."""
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
