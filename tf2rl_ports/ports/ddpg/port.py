"""DDPG's actor and critic, which work with actions in [-1, 1]: built from settings, or read from the origin's files."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras

from tf2rl_ports.agents.ddpg import DDPG
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.errors import BadInput, logger
from tf2rl_ports.ports.ddpg.loop import DDPGLoop
from tf2rl_ports.ports.ddpg.settings import DDPGSettings
from tf2rl_ports.rl import encoders, layers
from tf2rl_ports.rl.optimizers import Adam
from tf2rl_ports.training.gym_port import OffPolicyPort
from tf2rl_ports.training.optimizer_parts import build_optimizer
from tf2rl_ports.training.tf1 import Converted, OldCheckpoint, fold_batch_norm, read_eager

_PAPER_OUTPUT_LIMIT = 0.003
_FOLDERS = {"actor": "", "critic": "critic/"}
"""The prefix of each network's layers here."""


class DDPGPort(OffPolicyPort[DDPGSettings]):
    settings_type, agent_type, loop_type = DDPGSettings, DDPG, DDPGLoop
    actions, weight_copies = ("bounded",), 8

    def network(self, settings: DDPGSettings, spaces: Spaces) -> keras.Model:
        size = spaces.action_size
        if settings.actor_network:
            return layers.users_network(settings.actor_network, spaces.observation, size, size)
        observation, features = _first_layer(settings, spaces)
        features = _hidden(settings, features, 2, normalised=settings.batch_norm)
        return keras.Model(observation, _output(settings, features, size, "tanh"), name="actor")

    def create_agent(
        self, settings: DDPGSettings, spaces: Spaces, model: keras.Model, make: Callable[..., DDPG]
    ) -> DDPG:
        target_actor = self.network(settings, spaces)
        critic, target_critic = (_critic(settings, spaces) for _ in range(2))
        adam = functools.partial(Adam, beta1=settings.beta1, beta2=settings.beta2, epsilon=settings.epsilon)
        agent = make(
            model,
            build_optimizer(settings.optimizer or adam, model),
            critic,
            build_optimizer(settings.optimizer or adam, critic),
            learning_rate=settings.actor_learning_rate,
            critic_learning_rate=settings.critic_learning_rate,
            target_actor=target_actor,
            target_critic=target_critic,
            tau=settings.tau,
            l2=settings.L2_reg * settings.l2_coefficient,
            l2_on_biases=settings.l2_on_biases,
            noise=lambda previous, rng: settings.random_process(previous, settings.mu, settings.sigma, rng),
            action_clip=settings.action_clip,
        )
        if settings.target_init == "copy":
            agent.reset_targets()
        return agent

    def read_tf1(self, path: Path, settings: DDPGSettings) -> Converted:
        """The origin has one checkpoint in `actor/` and one in `critic/`, with the same names inside."""
        actor, critic = map(_read, _pair(path), _FOLDERS.values())
        if actor.agent_steps != critic.agent_steps:
            logger.warning(
                "The actor is of step %s, and the critic of step %s.", actor.agent_steps, critic.agent_steps
            )
        actor.weights |= critic.weights
        actor.slots |= critic.slots
        actor.adam_powers |= critic.adam_powers
        return actor


def _critic(settings: DDPGSettings, spaces: Spaces) -> keras.Model:
    size = spaces.action_size
    if settings.critic_network:
        return layers.users_network(settings.critic_network, spaces.observation, size, 1, extra_input=size)
    observation, features = _first_layer(settings, spaces)
    action = keras.Input((size,), name="action")
    features = keras.layers.Concatenate()([features, action])
    features = _hidden(settings, features, 2, normalised=False)
    return keras.Model([observation, action], _output(settings, features, 1, "linear"), name="critic")


def _first_layer(settings: DDPGSettings, spaces: Spaces) -> tuple[keras.KerasTensor, keras.KerasTensor]:
    observation, features = layers.observation_input(spaces.observation)
    # The origin has no convolutions, and under the first rules a large image is flattened as it was there.
    features = encoders.encode([features]) if settings.observation_rules > 1 else layers.flattened(features)
    if settings.batch_norm:
        features = keras.layers.BatchNormalization(synchronized=True)(features)
    return observation, _hidden(settings, features, 1, normalised=settings.batch_norm)


def _hidden(settings: DDPGSettings, features: Any, number: int, *, normalised: bool) -> Any:
    scheme = layers.fan_in_uniform if settings.initializer == "paper" else layers.orthogonal
    features = layers.dense(features, settings.hidden_units[number - 1], f"dense{number}", None, scheme)
    if normalised:
        features = keras.layers.BatchNormalization(synchronized=True)(features)
    return keras.layers.Activation("relu")(features)


def _output(settings: DDPGSettings, features: Any, units: int, activation: str) -> Any:
    paper = settings.initializer == "paper"
    initializers = layers.uniform_within(_PAPER_OUTPUT_LIMIT) if paper else layers.orthogonal()
    return keras.layers.Dense(units, activation, name="pred", **initializers)(features)


def _read(path: Path, prefix: str) -> Converted:
    converted = read_eager(OldCheckpoint(path), prefix)
    # The author's published agents are of an older commit, which normalised between dense2's ReLU and pred.
    fold_batch_norm(converted, f"{prefix}batch2", f"{prefix}pred")
    return converted


def _pair(path: Path) -> list[Path]:
    """From the folder above both, or from either one's folder or prefix."""
    whole = path.absolute()
    for parent, name in ((whole, ""), (whole.parent, ""), (whole.parent.parent, whole.name)):
        inside = whole == parent or whole.relative_to(parent).parts[0] in _FOLDERS
        if inside and all((parent / folder).is_dir() for folder in _FOLDERS):
            return [parent / folder / name for folder in _FOLDERS]
    cause = "has no such pair in or around it" if path.parent.exists() else "does not exist"
    raise BadInput(f"DDPG's origin saves into two folders, actor and critic, and {path} {cause}.")
