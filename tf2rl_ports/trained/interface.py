"""What every format of export shares: its inputs, its computation, its description, and the check of its actions."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym
import keras
import numpy as np
import tensorflow as tf

from tf2rl_ports.envs.reading import NUMERIC, Observed, Path, fields_of, name_of
from tf2rl_ports.errors import BadInput
from tf2rl_ports.policy.policy import OwnRulePolicy, Policy
from tf2rl_ports.policy.probe import agree, nested, sample_parts
from tf2rl_ports.rl.encoders import pack_batch

_SAMPLES = 16


class Interface:
    """Inputs are batches by name: each part of the observation that is read, and an LSTM's "state".
    Outputs are "actions", and an LSTM's "next_state"."""

    def __init__(self, policy: Policy, is_atari: bool, wrappers: Sequence[str]) -> None:
        if isinstance(policy, OwnRulePolicy):
            raise BadInput(
                f"{type(policy.agent).__name__} chooses its actions in Python, which cannot be exported. Write the "
                "rule in TensorFlow, in `policy_outputs`; or, if it only explores, name that method `explore`. For "
                "the network without the rule, pass the port's stock agent as agent=."
            )
        self.policy, self._is_atari, self._wrappers = policy, is_atari, wrappers
        networks = policy.agent.holdings.networks() if policy.agent else [policy.model]
        self._weights = [(each, each.numpy()) for network in networks for each in network.variables]
        self._taken_names = {"state", "actions", "next_state"}
        self.fields = fields_of(policy.spaces.observation)
        self.parts = {path: self.new_spec(path, field.space) for path, field in self.fields.items()}
        self.state = [tf.TensorSpec([None, policy.state_size], name="state")] if policy.state_size else []

    def new_spec(self, path: Path, space: Any) -> tf.TensorSpec:
        """Under a name that every format allows. Whatever holds no numbers is text."""
        name = name_of(path) if path else "observations"
        name = "".join(each if each.isascii() and each.isalnum() else "_" for each in name)
        name = name if name[:1].isalpha() else f"part_{name}"
        while name.lower() in self._taken_names:
            name += "_"
        self._taken_names.add(name.lower())
        if not isinstance(space, NUMERIC):
            return tf.TensorSpec([None], tf.string, name)
        dtype = np.float32 if np.issubdtype(space.dtype, np.floating) else space.dtype
        return tf.TensorSpec([None, *(space.shape or ())], dtype, name)

    def act(self, parts: Mapping[Path, tf.Tensor], *state: tf.Tensor) -> dict[str, tf.Tensor]:
        policy, packed = self.policy, _packed(nested(parts), self.policy.spaces.observation)
        # As constants: a loaded function does not keep variables alive, and converters need them so.
        with (
            keras.StatelessScope([(each, tf.constant(value)) for each, value in self._weights]),
            policy.agent.holdings.as_constants() if policy.agent else contextlib.nullcontext(),
        ):
            _, actions, next_state = policy.step(packed, *state)
        return {"actions": actions, "next_state": next_state} if state else {"actions": actions}

    def check(self, exported: Callable[[dict[str, np.ndarray]], Mapping[str, Any]]) -> None:
        """Refuses an export whose outputs on a batch of random inputs are not those of `policy.act`."""
        policy = self.policy
        policy.xla = False
        samples = sample_parts(policy.spaces.observation, _SAMPLES)
        inputs = {
            spec.name: np.array([each[path] for each in samples], spec.dtype.as_numpy_dtype)
            for path, spec in self.parts.items()
        }
        if self.state:
            inputs["state"] = np.random.default_rng(0).random((_SAMPLES, policy.state_size), np.float32)
        outputs = exported(inputs)
        first = nested(samples[0])
        if not (self.state or np.array_equal(policy.outputs_for(first), policy.outputs_for(first))):
            return  # The network draws noise of its own.
        for index, sample in enumerate(samples):
            if self.state:
                policy.state = inputs["state"][index]
            wanted = {"actions": policy.act(nested(sample)), "next_state": policy.state}
            scale = policy.spaces.action_scaling[1] if policy.spaces.continuous else 1
            for name, batch in outputs.items():
                if not agree(batch[index], wanted[name], scale if name == "actions" else 1):
                    raise BadInput(
                        f"The export does not act as the policy does, and was not kept. On one observation its {name} "
                        f"are {np.asarray(batch[index])}, and the policy's {wanted[name]}."
                    )

    def text(self, takes: Any) -> str:
        """`takes` is a nest of specs."""
        shapes = tf.nest.map_structure(
            lambda each: f"{each.dtype.name} [{', '.join(map(str, ['batch', *each.shape[1:]]))}]", takes
        )
        lines = [f"takes {shapes}, and gives a batch of actions in {self.policy.spaces.action}."]
        if self._is_atari:
            lines.append(
                "An observation is not a raw screen: it is a stack of preprocessed frames, the oldest in channel 0. "
                "Actions are those of the game's minimal set."
            )
        if self._wrappers:
            lines.append(
                f"The run's wrappers are not built in. Play the environment through {', then '.join(self._wrappers)}."
            )
        elif not self._is_atari:
            lines.append(
                "Give observations as the run's environment does, with any wrappers that it came in."
            )
        if any(field.normalize for field in self.fields.values()):
            lines.append("Normalising is built in, so leave gymnasium's NormalizeObservation out.")
        return "\n".join(lines)


def _packed(observations: Any, space: gym.Space) -> Any:
    if isinstance(space, gym.spaces.Dict):
        return {key: _packed(observations[key], part) for key, part in space.items()}
    return pack_batch(observations, space.reading) if isinstance(space, Observed) else observations
