"""Whole runs of the originals, through `train`, from their starts and with their random draws."""

import gymnasium as gym
import numpy as np

import tf2rl_ports
from tests.environments import registered
from tests.parity.cases import FOLDER
from tests.support import bindings_for, saved
from tf2rl_ports.ports.ddpg.loop import DDPGLoop
from tf2rl_ports.ports.ddpg.port import DDPGPort
from tf2rl_ports.ports.dqn.loop import StepLoop
from tf2rl_ports.ports.dqn.port import DQNPort


class RecordedStarts(gym.Wrapper):
    def __init__(self, name, resets):
        super().__init__(gym.make(name).unwrapped)
        self.resets, self.episode = resets, 0

    def reset(self, *, seed=None, options=None):
        self.env.reset(seed=seed)
        self.episode = 0 if seed is not None else self.episode + 1
        self.env.state = self.resets[self.episode].copy()
        observe = getattr(self.env, "_get_obs", lambda: self.env.state)
        return observe().astype(np.float32), {}

    def carried_state(self):
        return {"episode": self.episode}

    def restore_carried_state(self, state):
        self.episode = state["episode"]


class Draws:
    """Stands for a generator: gives out recorded numbers, and can be wound back."""

    def __init__(self, numbers=(), others=()):
        self.numbers, self.others = np.append(numbers, np.zeros(8192)), iter(others)
        self.bit_generator, self.state = self, 0

    def random(self, size=()):
        start, self.state = self.state, self.state + int(np.prod(size))
        return self.numbers[start : self.state].reshape(size)

    def next_other(self, *arguments):
        return next(self.others)

    integers = uniform = standard_normal = next_other

    def advance(self, count):
        self.state += count


def lockstep_port(port_type, loop_type, start, explore_rng, replay_rng, played):
    """The port, with `start(agent)` setting its first weights. `played` gets each action and reward."""

    class Noting(loop_type):
        def play(self, run, action):
            before = self.episode.reward
            ended = super().play(run, action)
            played.append((action, (ended or self.episode).reward - before))
            return ended

    class InLockstep(port_type):
        def make_loop(self, settings, plan, agent):
            start(agent)
            return Noting(settings, agent, self.make_env(settings), explore_rng, replay_rng)

    return InLockstep


def test_dqn_cartpole_lockstep(execution, tmp_path):
    vector, played = dict(np.load(FOLDER / "dqn_cartpole_lockstep.npz")), []

    def start(agent):
        for network, flat in ((agent.model, vector["online"]), (agent.target, vector["target"])):
            ends = np.cumsum([np.prod(weight.shape) for weight in network.weights])
            for weight, values in zip(network.weights, np.split(flat, ends[:-1]), strict=True):
                weight.assign(values.reshape(weight.shape))

    held = 1001 + np.arange(len(vector["replay_indices"]))[:, None]
    draws = Draws(vector["uniform"], vector["random_actions"]), Draws((vector["replay_indices"] + 0.5) / held)
    port = lockstep_port(DQNPort, StepLoop, start, *draws, played)
    env = registered(RecordedStarts, max_episode_steps=200, name="CartPole-v1", resets=vector["resets"])
    bindings = bindings_for("dqn", eval_interval=None, num_eval_episodes=0, execution=execution)
    options = {"out": tmp_path, "env": env, "gin_file": "dqn/cartpole", "bindings": bindings}
    for steps, expected in zip(vector["expected_at"], vector["expected_weights"], strict=True):
        weights = saved(tf2rl_ports.train(port, steps=steps, **options))["weights"]
        ours = np.concatenate([weight.ravel() for weight in weights])
        np.testing.assert_allclose(ours, expected, rtol=0, atol=1e-5, err_msg=f"step {steps}")
    np.testing.assert_array_equal([action for action, _ in played], vector["expected_actions"])


def test_ddpg_pendulum_lockstep(execution, tmp_path):
    vector, played, first, measured = dict(np.load(FOLDER / "ddpg_pendulum_lockstep.npz")), [], [], []
    hot_start, memory_size = int(vector["hot_start"]), int(vector["memory_size"])

    def variables_of(agent):
        networks = (agent.actor, agent.critic, agent.target_actor, agent.target_critic)
        return [weight for network in networks for weight in network.weights]

    def start(agent):
        recipes = zip(
            variables_of(agent), vector["weight_seeds"].flat, vector["weight_bounds"].flat, strict=True
        )
        for weight, seed, bound in recipes:
            first.append(np.random.RandomState(seed).uniform(-bound, bound, weight.shape).astype(np.float32))
            weight.assign(first[-1])

    class Measuring(DDPGLoop):
        def advance(self, run):
            super().advance(run)
            if run.agent_steps in vector["expected_at"]:
                now = (weight.numpy().astype(np.float64) for weight in variables_of(self.agent))
                measured.append([after - before for after, before in zip(now, first, strict=True)])

    stored = hot_start + 2 + np.arange(len(vector["replay_indices"]))[:, None]
    held = np.minimum(stored, memory_size)
    replay_rng = Draws((vector["replay_indices"] - (stored - held) + 0.5) / held)
    explore_rng = Draws(others=[*vector["random_actions"], *vector["noise"]])
    port = lockstep_port(DDPGPort, Measuring, start, explore_rng, replay_rng, played)
    env = registered(RecordedStarts, max_episode_steps=200, name="Pendulum-v1", resets=vector["resets"])
    bindings = bindings_for("ddpg", hot_start=hot_start, memory_size=memory_size, execution=execution)
    bindings += bindings_for("ddpg", eval_interval=None, num_eval_episodes=0)
    steps = len(vector["expected_actions"])
    tf2rl_ports.train(port, out=tmp_path, env=env, steps=steps, gin_file="ddpg/pendulum", bindings=bindings)

    actions, rewards = zip(*played, strict=True)
    np.testing.assert_allclose(actions, vector["expected_actions"], rtol=0, atol=1e-3)
    np.testing.assert_allclose(rewards, vector["expected_rewards"], rtol=0, atol=1e-2)
    norms = np.array([[np.linalg.norm(change) for change in changes] for changes in measured])
    probes = [
        [np.sum(change * np.random.RandomState(0).standard_normal(change.shape)) for change in changes]
        for changes in measured
    ]
    expected_norms = vector["expected_norm"].reshape(norms.shape)
    assert np.all(np.abs(norms - expected_norms) <= 1e-2 * expected_norms)
    assert np.all(np.abs(probes - vector["expected_probe"].reshape(norms.shape)) <= 1e-2 * expected_norms)
