import gin
import keras
import numpy as np
from gymnasium.spaces import Box, Discrete

import tf2rl_ports
from tests.support import bindings_for
from tf2rl_ports.envs.spaces import Spaces

IMAGES = Spaces(Box(0, 255, (36, 44, 2), np.uint8), Discrete(3))
TINY_CONVOLUTIONS = {"conv_filters": [4, 4], "fc_units": 8}


def train(port, out, *, bindings=(), devices=1, **values):
    """A tiny run of the port's defaults."""
    values = {"n_threads": 2, "t_max": 4, "hidden_units": [4], "eval_episodes": 0, **values}
    bindings = [*bindings_for(port, **values), *bindings]
    return tf2rl_ports.train(port, out=out, devices=devices, bindings=bindings)


@gin.configurable
def value_is_the_step(observation_shape, actions):
    """For `Counter`: a state's value is its step in the episode, whatever is learnt."""
    observation = keras.Input(observation_shape)
    return keras.Model(observation, [keras.layers.Dense(actions)(observation), observation[:, :1]])
