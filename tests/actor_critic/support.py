import gin
import keras
import numpy as np
from gymnasium.spaces import Box, Discrete

import tf2rl_ports
from tests.support import bindings_for, settings_of
from tf2rl_ports.compute.devices import Devices
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.training.contract import Plan
from tf2rl_ports.training.registry import get_port

IMAGES = Spaces(Box(0, 255, (36, 44, 2), np.uint8), Discrete(3))
TINY_CONVOLUTIONS = {"conv_filters": [4, 4], "fc_units": 8}


def train(port, out, *, bindings=(), devices=1, **values):
    """A tiny run of the origin's defaults."""
    values = {
        "n_threads": 2,
        "t_max": 4,
        "hidden_units": [4],
        "eval_episodes": 0,
        "execution": "plain",
        **values,
    }
    bindings = [*bindings_for(port, **values), *bindings]
    return tf2rl_ports.train(f"{port}/origin", out=out, devices=devices, bindings=bindings)


def agent_for(target, spaces, bindings=(), devices=1, **values):
    port = get_port(target.partition("/")[0])
    target = target if "/" in target else f"{target}/origin"
    return port.make_agent(settings_of(target, bindings, **values), spaces, Devices(devices))


def trainer_for(port, spaces, bindings=(), devices=1, **values):
    """Its agents suit `spaces`. Its environments do not, and must not be played."""
    settings = settings_of(f"{port}/origin", bindings, **{"env": "CartPole-v1", "eval_episodes": 0, **values})
    return get_port(port).trainer(settings, Plan(spaces, {}, None), Devices(devices))


def act_on(agent, observations, memory=None):
    """Steps through observations [E, T, ...] as a loop would. The policies' parameters and values, [E, T, ...]."""
    memory = np.zeros((len(observations), agent.memory.size), np.float32) if memory is None else memory
    outputs = []
    for column in observations.swapaxes(0, 1):
        *policy_and_value, memory = agent.forward(column, memory)
        outputs.append(policy_and_value)
    return [np.stack(each, axis=1) for each in zip(*outputs, strict=True)]


@gin.configurable
def value_is_the_step(observation_shape, actions):
    """For `Counter`: a state's value is its step in the episode, whatever is learnt."""
    observation = keras.Input(observation_shape)
    return keras.Model(observation, [keras.layers.Dense(actions)(observation), observation[:, :1]])
