"""The policy of an agent whose `act` or `choose` is a user's own, and so runs in Python."""

import copy
from typing import TYPE_CHECKING, Any

import numpy as np
import tensorflow as tf

from tf2rl_ports.errors import BadInput
from tf2rl_ports.policy.policy import Policy
from tf2rl_ports.rl.distributions import Distribution

if TYPE_CHECKING:
    from tf2rl_ports.agents.base import Agent


def own_action(agent: "Agent", observation: Any, rng: np.random.Generator | None) -> Any:
    """What a loop plays: `choose`, or what a subclass's own `act` gives, in the agent's units."""
    if not agent.overrides("act"):
        return agent.choose(observation, rng)
    action = agent.act(observation, rng)
    return agent.spaces.from_env(action) if agent.spaces else action


class OwnRulePolicy(Policy):
    """It plays a copy of the agent, on the same networks, so that an evaluation leaves no trace in training."""

    def __init__(self, agent: "Agent", stock: Policy) -> None:
        super().__init__(stock.model, stock.spaces, stock.rule, agent.policy_outputs)
        self._agent = copy.copy(agent)
        vars(self._agent).update(agent.holdings.plain_copies())

    def reset(self) -> None:
        self._agent.reset()

    def act(self, observation: Any, rng: np.random.Generator | None = None) -> Any:
        return self._agent.act(self._as_in_training(observation), self._if_stochastic(rng))

    def draw(self, observation: Any, rng: np.random.Generator) -> Any:
        return own_action(self._agent, self._as_in_training(observation), self._if_stochastic(rng))

    def best_actions(self, observations: Any) -> tf.Tensor:
        raise BadInput(
            f"{type(self._agent).__name__} has its own `act` or `choose`, which is Python and cannot be exported. "
            "Write the rule in TensorFlow, in `policy_outputs`; or, if it only explores, name that method `explore`."
        )

    def _as_in_training(self, observation: Any) -> Any:
        """An actor tells its agent the previous action apart from the observation."""
        if not getattr(self._agent, "takes_previous_action", False):
            return observation
        vars(self._agent)["previous_action"] = observation["previous_action"]
        return observation["observation"]

    def _if_stochastic(self, rng: np.random.Generator | None) -> np.random.Generator | None:
        """A stochastic policy is evaluated by sampling. Given a generator, any other agent would explore."""
        return rng if isinstance(self.rule, Distribution) else None
