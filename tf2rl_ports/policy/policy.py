"""A network together with the rule that turns its outputs into actions."""

import copy
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol

import gymnasium as gym
import keras
import numpy as np
import tensorflow as tf

from tf2rl_ports.compute.compiled import Compiled, is_xlas_refusal, spec_of
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.errors import BadInput
from tf2rl_ports.rl.distributions import Distribution
from tf2rl_ports.rl.exploration import epsilon_greedy

if TYPE_CHECKING:
    from tf2rl_ports.agents.base import Agent

_IN_PYTHON = ("act", "choose", "outputs", "forward")
_IN_TENSORFLOW = ("policy_outputs", "one_step", "as_policy")


class ActionRule(Protocol):
    """Both methods give an agent's actions (see `Spaces`)."""

    def best(self, outputs: tf.Tensor) -> tf.Tensor:
        """The action without chance, for a batch, in TensorFlow so that it can be exported."""

    def draw(self, outputs: np.ndarray, rng: np.random.Generator) -> Any:
        """The action of the port's evaluation protocol, for one observation."""


class EpsilonGreedy:
    def __init__(self, epsilon: float) -> None:
        self._epsilon = epsilon

    def best(self, outputs: tf.Tensor) -> tf.Tensor:
        return tf.argmax(outputs, axis=-1)

    def draw(self, outputs: np.ndarray, rng: np.random.Generator) -> int:
        return epsilon_greedy(outputs, self._epsilon, rng)


class Deterministic:
    """The outputs are the action."""

    def best(self, outputs: tf.Tensor) -> tf.Tensor:
        return outputs

    def draw(self, outputs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return outputs


def env_actions(spaces: Spaces, actions: tf.Tensor) -> tf.Tensor:
    """`Spaces.to_env` for a batch, in TensorFlow. The results are always inside the space."""
    offset, scale = spaces.action_scaling
    actions = offset + scale * tf.cast(actions, tf.float32 if spaces.continuous else tf.int64)
    actions = tf.cast(actions, spaces.action.dtype)
    if spaces.continuous:
        actions = tf.clip_by_value(actions, *spaces.action_bounds)
    return tf.reshape(actions, (-1, *spaces.action.shape))


class Policy:
    """`model` is the Keras model. `outputs` maps a batch of observations to what `rule` reads: by default, it.

    With a `state_size`, `outputs` also takes an LSTM's states [B, S] and also gives the next. Each call of `act`,
    `draw` or `outputs_for` is then one step of an episode, and `state` is zeros at its start.
    """

    xla = True
    """False for a run whose `execution` is not 'fast'."""
    agent: Any = None
    """Set where the action rule is a user's own. What that agent holds is then saved with the policy."""

    def __init__(
        self,
        model: keras.Model,
        spaces: Spaces,
        rule: ActionRule,
        outputs: Callable[..., Any] | None = None,
        state_size: int = 0,
    ) -> None:
        self.model, self.spaces, self.rule = model, spaces, rule
        self._outputs, self.state_size = outputs or model, state_size
        self.state = np.zeros(state_size, np.float32)
        space = spaces.observation
        self._parts: Any = dict(space.items()) if isinstance(space, gym.spaces.Dict) else space

    def reset(self) -> None:
        """Call at the start of each episode: a policy with an LSTM then forgets the last one."""
        self.state = np.zeros_like(self.state)

    def act(self, observation: Any, rng: np.random.Generator | None = None) -> Any:
        """The environment's action for one observation: the best one, or with `rng` one drawn as in evaluation."""
        if rng is not None:
            return self.spaces.to_env(self.draw(observation, rng))
        action = self._advance(observation)[1]
        return int(action) if self.spaces.discrete else action

    def draw(self, observation: Any, rng: np.random.Generator) -> Any:
        """An agent's action, for a `Player`."""
        return self.rule.draw(self.outputs_for(observation), rng)

    def outputs_for(self, observation: Any) -> np.ndarray:
        """What `rule` reads, for one observation."""
        return self._advance(observation)[0]

    def step(self, observations: Any, states: Any = ()) -> tuple[tf.Tensor, tf.Tensor, Any]:
        """For a batch, in TensorFlow alone: what `rule` reads, the environment's best actions, and the next states."""
        if self.state_size:
            outputs, states = self._outputs(observations, states)
        else:
            outputs = self._outputs(observations)
        return outputs, env_actions(self.spaces, self.rule.best(outputs)), states

    def signature(self, batch_size: int | None) -> Any:
        """The spec of a batch of observations, or a dict of specs."""
        return tf.nest.map_structure(lambda part: spec_of(part, batch_size), self._parts)

    def _advance(self, observation: Any) -> tuple[np.ndarray, np.ndarray]:
        outputs, actions, states = self._compiled_step(self.state[None], *self._batch_of_one(observation))
        self.state = states[0]
        return outputs[0], actions[0]

    @functools.cached_property
    def _compiled_step(self) -> Compiled:
        """XLA cannot read variables that lie on another device. One call shows whether it takes the network."""

        def step(states: tf.Tensor, *parts: tf.Tensor) -> Any:
            return self.step(tf.nest.pack_sequence_as(self._parts, parts), states)

        signature = [tf.TensorSpec([1, self.state_size]), *tf.nest.flatten(self.signature(1))]
        device = next((weight.value.device for weight in self.model.weights), "")
        compiled = Compiled(step, signature, xla=self.xla, device=device)
        try:
            compiled(*(np.zeros(spec.shape) for spec in signature))
        except tf.errors.OpError as error:
            if not (self.xla and is_xlas_refusal(error)):
                raise
            return Compiled(step, signature, xla=False, device=device)
        return compiled

    def _batch_of_one(self, observation: Any) -> list[np.ndarray]:
        observation = self.spaces.carry(observation)
        if isinstance(self._parts, dict):
            if not isinstance(observation, dict) or observation.keys() != self._parts.keys():
                raise BadInput(f"This policy takes a dict with the keys {sorted(self._parts)}.")
            pairs = [(observation[key], self._parts[key]) for key in sorted(self._parts)]
        else:
            pairs = [(observation, self._parts)]
        for value, space in pairs:
            if np.shape(value) != space.shape:
                raise BadInput(
                    f"This policy takes one observation of shape {space.shape}, not {np.shape(value)}."
                )
        return [np.asarray(value)[None] for value, _ in pairs]


def own_action(agent: "Agent", observation: Any, rng: np.random.Generator | None) -> Any:
    """What a loop plays: `choose`, or what a subclass's own `act` gives, in the agent's units."""
    if not agent.overrides("act"):
        return agent.choose(observation, rng)
    action = agent.act(observation, rng)
    return agent.spaces.from_env(action) if agent.spaces else action


def policy_of(agent: "Agent") -> Policy:
    """The agent's policy, with whatever rule a subclass has. `as_policy` has one that is written in TensorFlow."""
    policy = agent.as_policy()
    has_own_draw = not type(agent.action_rule).__module__.startswith("tf2rl_ports.")
    if agent.overrides(*_IN_PYTHON):
        policy = OwnRulePolicy(agent, policy)
    if has_own_draw or agent.overrides(*_IN_PYTHON, *_IN_TENSORFLOW):
        policy.agent = agent
    return policy


class OwnRulePolicy(Policy):
    """For a user's rule in Python. A copy of the agent plays, on the same networks, and so training sees no trace."""

    def __init__(self, agent: "Agent", stock: Policy) -> None:
        super().__init__(stock.model, stock.spaces, stock.rule, agent.policy_outputs)
        self._agent = copy.copy(agent)
        vars(self._agent).update(agent.holdings.plain_copies())

    def reset(self) -> None:
        self._agent.reset()

    def act(self, observation: Any, rng: np.random.Generator | None = None) -> Any:
        return self._agent.act(self._as_in_training(self.spaces.carry(observation)), self._rng_for_agent(rng))

    def draw(self, observation: Any, rng: np.random.Generator) -> Any:
        return own_action(self._agent, self._as_in_training(observation), self._rng_for_agent(rng))

    def _as_in_training(self, observation: Any) -> Any:
        """An actor tells its agent the previous action apart from the observation."""
        if not getattr(self._agent, "takes_previous_action", False):
            return observation
        vars(self._agent)["previous_action"] = observation["previous_action"]
        return observation["observation"]

    def _rng_for_agent(self, rng: np.random.Generator | None) -> np.random.Generator | None:
        """A stochastic policy is evaluated by sampling. Given a generator, any other agent would explore."""
        if isinstance(self.rule, Distribution):
            return rng
        self._agent.evaluation_rng = rng
        return None
