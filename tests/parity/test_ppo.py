import gin
import gymnasium as gym
import keras
import numpy as np
import tensorflow as tf
from gymnasium.spaces import Box, Discrete

import tf2rl_ports
from tests.environments import registered
from tests.parity.cases import cases, named_weights
from tests.support import bindings_for, saved, settings_of
from tf2rl_ports.agents import PPO, Rollout
from tf2rl_ports.compute.devices import Devices
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.loops.bursts import burst
from tf2rl_ports.rl.seeds import derived_seed
from tf2rl_ports.training.registry import get_port

FIXED = {"beta1": 0.9, "beta2": 0.999, "advantage_epsilon": 1e-8}
MEANS = {"policy_loss", "value_loss", "approx_kl", "clip_fraction", "loss"}


def vectors_name(ours):
    if ours.startswith(("dense", "conv", "fc1")):
        return f"trunk/{ours}"
    return ours.replace("value_dense", "value_trunk/dense").replace("gaussian/log_deviation", "log_std")


class Telling(PPO):
    details = ("advantage",)

    def loss(self, batch):
        losses, metrics = super().loss(batch)
        return losses, {**metrics, "advantage": batch.advantage}

    def gradients(self, *arguments):
        gradients, metrics = super().gradients(*arguments)
        return gradients, {**metrics, "grad_norm": tf.linalg.global_norm(gradients)}


@cases("ppo_discrete", "ppo_continuous", "ppo_atari")
def test_update(case, execution):
    values, inputs = dict(case.settings), case.inputs
    assert {name: values.pop(name) for name in FIXED} == FIXED
    observation, size, continuous = (
        inputs["observation"],
        values.pop("num_actions"),
        inputs["action"].ndim > 1,
    )
    values["value_network"] = "shared" if values.pop("shared_trunk") else "copy"
    actions = Box(-np.inf, np.inf, (size,)) if continuous else Discrete(size)
    spaces = Spaces(Box(0, 255, observation.shape[1:], observation.dtype), actions)
    settings = settings_of(
        "ppo/origin", [f"import {__name__}", "ppo.agent = @Telling"], execution=execution, **values
    )
    agent = get_port("ppo").make_agent(settings, spaces, Devices())
    variables = {vectors_name(name): each for name, each in named_weights(agent.model).items()}
    case.assign(variables)

    def outputs(suffix=""):
        parameters, value, _ = agent.forward(observation, agent.memory)
        return parameters, {
            f"{'mean' if continuous else 'logits'}{suffix}": parameters[:, :size],
            f"value{suffix}": value,
        }

    parameters, actual = outputs()
    log_probability, actual["entropy"] = agent.distribution.likelihood(
        parameters, tf.constant(inputs["action"])
    )
    actual["neglogp"] = -log_probability
    old = {"value": inputs["old_value"], "log_probability": -inputs["old_neglogp"]}
    batch = Rollout(observation, inputs["action"], inputs["return"], **old)
    updates = [agent.update(batch)]
    actual["advantage"] = agent.latest["advantage"]
    # As in a run, where the minibatches of a dense network share one call.
    in_bursts, rows = execution == "fast" and agent.use_xla, np.arange(len(observation))[None]
    updates += [
        burst(agent, batch, rows) if in_bursts else agent.update(batch) for _ in range(case.updates - 1)
    ]
    actual |= {name: [each[name] for each in updates] for name in (*MEANS, "grad_norm")}
    actual["mean_entropy"] = [each["entropy"] for each in updates]
    case.check(actual | outputs("_after")[1], variables)


class Scripted(gym.Env):
    """Plays the column of each input that its seed selects."""

    action_space = Discrete(2)

    def __init__(self, observations, rewards, done):
        self.observations, self.rewards, self.done = observations, rewards, done
        self.observation_space = Box(-np.inf, np.inf, observations.shape[2:])

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            seeds = [derived_seed(0, "environment", column) for column in range(self.done.shape[1])]
            self.column, self.time = seeds.index(seed) if seed in seeds else 0, 0
        return self.observations[self.time, self.column], {}

    def step(self, action):
        now, self.time = (self.time, self.column), self.time + 1
        return self.observations[self.time, self.column], self.rewards[now], self.done[now], False, {}


@gin.configurable
def first_number_is_the_value(observation_shape, actions):
    observation = keras.Input(observation_shape)
    return keras.Model(observation, [keras.layers.Dense(actions)(observation), observation[:, :1]])


def rollouts_of(folder, observations, inputs, extra=(), **values):
    """The run, and the rollouts that the loop gave its agent."""
    rollouts = []

    class Noting(PPO):
        def update(self, batch):
            rollouts.append(batch)
            return super().update(batch)

    env = registered(Scripted, observations=observations, rewards=inputs["reward"], done=inputs["done"])
    bindings = [*bindings_for("ppo", epochs=1, minibatches=1, eval_episodes=0, **values), *extra]
    options = {"env": env, "agent": Noting, "bindings": bindings, "steps": inputs["done"].size}
    return tf2rl_ports.train("ppo/origin", out=folder, seed=0, **options), rollouts


@cases("ppo_gae")
def test_returns(case, execution, tmp_path):
    values = {**case.settings, "execution": execution}
    values["gae_lambda"], network = values.pop("lambda"), ["ppo.network = @first_number_is_the_value"]
    _, rollouts = rollouts_of(tmp_path, case.inputs["value"][..., None], case.inputs, network, **values)
    returns, old_values = (
        np.array([getattr(each, name) for each in rollouts]) for name in ("returns", "value")
    )
    case.check({"return": returns, "old_value": old_values, "advantage": returns - old_values})


@cases("ppo_normalise")
def test_normalisation(case, execution, tmp_path):
    """With a `gamma` of 0 for the agent, a rollout's returns are its rewards."""
    values, (steps, count) = case.settings, case.inputs["done"].shape
    assert [values[name] for name in ("clip_observation", "clip_reward", "epsilon", "initial_count")] == [
        10,
        10,
        1e-8,
        1e-4,
    ]
    options = {"normalize_observations": True, "normalize_rewards": True, "normalizer_gamma": values["gamma"]}
    options |= {"num_envs": count, "rollout_steps": steps // 2, "gamma": 0, "execution": execution}
    run, rollouts = rollouts_of(tmp_path, case.inputs["observation"], case.inputs, **options)

    def by_step(name):
        columns = [getattr(each, name) for each in rollouts]
        return np.concatenate([each.reshape(count, -1, *each.shape[1:]).swapaxes(0, 1) for each in columns])

    state, layer = saved(run, "state")["loop"], tf2rl_ports.load(run).model.get_layer("normalize0")
    moments, of_returns = state["players"][-1], state["reward_normalizer"]
    case.check(
        {
            "observation": [*by_step("observation"), layer(case.inputs["observation"][-1])],
            "reward": by_step("returns"),
            **{f"observation_{name}": moments[name] for name in ("mean", "var", "count")},
            **dict(zip(("return_count", "return_mean", "return_var"), of_returns["moments"], strict=True)),
            "running_return": of_returns["returns"]["0"],
        }
    )
