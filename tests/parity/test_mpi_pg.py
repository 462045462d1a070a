import keras
import numpy as np
from gymnasium.spaces import Box, Discrete

from tests.parity.cases import cases, named_weights
from tests.support import settings_of, trainer_of
from tf2rl_ports.agents.policy_gradient import Steps
from tf2rl_ports.compute.devices import Devices
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.ports.mpi_pg.port import MpiPgPort

PRESETS = {"conv": "mpi_pg/breakout", "dense": "mpi_pg/cartpole"}


def steps_of(agent, rewards, values):
    return agent.steps_of([], [], tuple(rewards), tuple(values), 0.0)


def acting(agent, observations):
    logits, values, _ = agent.forward(observations, agent.memory)
    return keras.ops.softmax(logits), values


@cases("mpi_pg_breakout_update", "mpi_pg_cartpole_update", "mpi_pg_small_advantages")
def test_update(case, execution):
    values, inputs = dict(case.settings), case.inputs
    preset, actions = PRESETS[values.pop("network")], values.pop("num_actions")
    # Chunks of 3 make the vector check the accumulation too.
    settings = settings_of(preset, chunk_size=3, execution=execution, **values)
    observations = inputs["obs"]
    spaces = Spaces(Box(-np.inf, np.inf, observations.shape[1:]), Discrete(actions))
    agent = MpiPgPort().make_agent(settings, spaces, Devices())
    variables = named_weights(agent.model)
    case.assign(variables)

    actual = {}
    actual["probs"], actual["value"] = acting(agent, observations)
    targets = steps_of(agent, inputs["reward"], actual["value"]).value_target
    batch = Steps(observations, inputs["action"], inputs["advantage"], targets)
    means = [agent.update(batch) for _ in range(case.updates)]
    actual["policy_loss"] = [each["loss"] for each in means]
    actual["value_loss"] = [each["value_loss"] for each in means]
    actual["probs_after"], actual["value_after"] = acting(agent, observations)
    case.check(actual, variables)


@cases("mpi_pg_gae")
def test_advantages(case, execution):
    rewards, values = case.inputs["reward"], case.inputs["value"]
    original, on_returns = (
        trainer_of("mpi_pg/cartpole", execution=execution, **case.settings, **more).agent
        for more in ({}, {"value_target": "return"})
    )
    case.check(
        {
            "advantage": steps_of(original, rewards, values).advantage,
            "advantage_single": steps_of(original, rewards[:1], values[:1]).advantage,
            "discounted_return": steps_of(on_returns, rewards, values).value_target,
        }
    )


@cases("mpi_pg_frames")
def test_frames(case, monkeypatch):
    inputs = case.inputs
    settings = settings_of("mpi_pg/breakout", [f"plain_atari.size = {case.settings['size']}"])
    env = MpiPgPort().make_env(settings)
    env.reset(seed=0)
    screens = iter(inputs["frames"])
    monkeypatch.setattr(env.unwrapped, "step", lambda action: (next(screens), 0.0, False, False, {}))
    observations = np.array([env.step(0)[0] for _ in inputs["frames"]])
    model = MpiPgPort().network(settings, Spaces.of(env))
    frames = keras.Model(model.input, model.get_layer("trunk").input)(observations).numpy()
    case.check(
        {
            "shape": frames.shape[1:],
            "mean": frames.mean(axis=(1, 2, 3), dtype=np.float64),
            "std": frames.std(axis=(1, 2, 3), dtype=np.float64),
            "pixels": frames[:, inputs["rows"], inputs["cols"], 0],
        }
    )
