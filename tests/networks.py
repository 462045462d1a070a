"""A user's own networks, as a gin file would import them."""

import gin
import keras


@gin.configurable
def block(units=3):
    return keras.layers.Dense(units, "tanh")


@gin.configurable
def own_network(observation_shape, num_actions, dropout=0.0):
    layers = [
        keras.layers.Flatten(),
        block(),
        keras.layers.Dropout(dropout),
        keras.layers.Dense(num_actions, "tanh"),
    ]
    return keras.Sequential([keras.Input(observation_shape), *layers])


@gin.configurable
def own_critic(observation_shape, action_size):
    inputs = [keras.Input(observation_shape), keras.Input((action_size,))]
    return keras.Model(inputs, keras.layers.Dense(1)(keras.layers.Concatenate()(inputs)))
