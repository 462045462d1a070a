"""The policy of an agent that chooses its actions by a rule of a user's own."""

import copy
from typing import TYPE_CHECKING, Any

import numpy as np

from tf2rl_ports.policy.policy import Policy
from tf2rl_ports.rl.distributions import Distribution

if TYPE_CHECKING:
    from tf2rl_ports.agents.base import Agent

_IN_PYTHON = ("act", "choose", "outputs", "forward")
_IN_TENSORFLOW = ("policy_outputs", "one_step", "as_policy")


def own_action(agent: "Agent", observation: Any, rng: np.random.Generator | None) -> Any:
    """What a loop plays: `choose`, or what a subclass's own `act` gives, in the agent's units."""
    if not agent.overrides("act"):
        return agent.choose(observation, rng)
    action = agent.act(observation, rng)
    return agent.spaces.from_env(action) if agent.spaces else action


def with_own_rule(policy: Policy, agent: "Agent") -> Policy:
    """`policy` is the agent's `as_policy`, which has any rule that is written in TensorFlow."""
    has_own_draw = not type(agent.action_rule).__module__.startswith("tf2rl_ports.")
    if agent.overrides(*_IN_PYTHON):
        policy = OwnRulePolicy(agent, policy)
    if has_own_draw or agent.overrides(*_IN_PYTHON, *_IN_TENSORFLOW):
        policy.agent = agent
    return policy


class OwnRulePolicy(Policy):
    """It plays a copy of the agent, on the same networks, so that an evaluation leaves no trace in training."""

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
