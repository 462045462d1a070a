"""What a port provides, and the checks of what it builds. All else, such as checkpoints and export, is shared."""

import contextlib
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import gymnasium as gym
import keras
from keras.src.backend.common import global_state

from tf2rl_ports.agents.base import Agent
from tf2rl_ports.compute.devices import Devices
from tf2rl_ports.config import CommonSettings, EnvSettings
from tf2rl_ports.config.statements import Binding
from tf2rl_ports.envs.make import check_api, protocol_of, with_reading
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.errors import BadInput
from tf2rl_ports.parallel.resources import require_memory
from tf2rl_ports.policy.evaluation import Evaluation, Watch, play_games
from tf2rl_ports.policy.policy import Policy
from tf2rl_ports.run.folder import RunSummary
from tf2rl_ports.training.job import Job
from tf2rl_ports.training.registry import owners_of
from tf2rl_ports.training.tf1 import Converted
from tf2rl_ports.training.trainer import Trainer

S = TypeVar("S", bound=CommonSettings)
A = TypeVar("A", bound=Agent)

MAX_NUMBERS_IN_A_WEIGHT = 2**29
"""2 GiB of float32, which is also the most that TensorFlow can put in a graph or a message."""

_BYTES_PER_OBSERVED_NUMBER = 10  # This observation and the next, each as bytes and as floats.
_BYTES_PER_ACTIVATION = 12  # Before the activation function, after it, and its gradient.


@dataclass(frozen=True)
class Plan:
    """What is known of a run before it starts."""

    spaces: Spaces
    protocol: dict[str, Any]
    total_steps: int | None
    """Where the port's own rule stops, for the progress bar; None if that is not a number of steps."""
    replay_bytes: int = 0
    replay_setting: str = ""
    """The setting to lower if the replay does not fit in memory."""
    weight_copies: int = 4
    """Roughly how many times the policy's weights a checkpoint holds, counting targets and optimizer slots."""
    batch: tuple[int, str] | None = None
    """The rows of one update, and the settings that decide them."""


class Port(ABC, Generic[S]):
    """A port from outside the package binds under its class's name, or under its `name` if it has one."""

    settings_type: type[S]
    takes_roles: ClassVar[bool] = False
    """Whether `--job_name`, `--task` and `--learner` apply."""
    draws_paths: ClassVar[bool] = False
    """Whether `eval --picture` applies: its evaluations then have `save_picture(path)`."""

    @abstractmethod
    def make_env(self, settings: S, *, render: bool = False) -> gym.Env: ...

    @abstractmethod
    def plan(self, settings: S) -> Plan:
        """Raises `BadInput` for anything that would fail later. Writes nothing into the run folder."""

    @abstractmethod
    def policy(self, settings: S, spaces: Spaces) -> Policy:
        """An untrained policy, built with no environment."""

    @abstractmethod
    def trainer(self, settings: S, plan: Plan, devices: Devices) -> Trainer[S]:
        """Keras is seeded by now."""

    @property
    def owner(self) -> str:
        """The name under which its settings bind."""
        return owners_of(self)[0]

    def network(self, settings: S, spaces: Spaces) -> keras.Model:
        """The untrained model that acts. Its size is checked before it is allocated."""
        return self.policy(settings, spaces).model

    def evaluate(
        self, settings: S, policy: Policy, episodes: int, seed: int, watch: Watch, render: bool
    ) -> Evaluation:
        with contextlib.closing(self.make_env(settings, render=render)) as env:
            return play_games(env, policy, episodes, seed, settings.eval_max_steps, watch)

    def make_agent(self, settings: S, spaces: Spaces, devices: Devices) -> Agent:
        """The untrained agent, for `trainer` and `tf2rl_ports.make_agent`. Keras is seeded by now."""
        raise BadInput(f"{type(self).__name__} has no agent apart from its trainer.")

    def spaces_for(self, settings: S, env: gym.Env) -> Spaces:
        """For `tf2rl_ports.make_agent`: the spaces of a user's environment. Refuses those that do not suit."""
        read = with_reading(env, settings.env_handling) if isinstance(settings, EnvSettings) else env
        return Spaces.of(read)

    def launch(self, job: Job, train_here: Callable[[Job], RunSummary]) -> RunSummary | None:
        """Where a port of several processes starts them or takes its role; None from one that owns no folder."""
        return train_here(job)

    def keeps_cores_busy(self, settings: S) -> bool:
        """Whether its own threads do, so that splitting each operation over the cores would only cost time."""
        return False

    def read_origins_config(self, path: Path) -> list[Binding]:
        raise BadInput("Only apex takes --config. For a gin file, use --gin_file.")

    def read_tf1(self, path: Path, settings: S) -> Converted:
        """For `import`: a checkpoint of the port's original."""
        raise BadInput(
            "Only dqn, ddpg, a3c, paac and nav_a3c can import a TF1 checkpoint. The originals of apex and mpi_pg "
            "never wrote one, and the layout of nav_dqn's is not known."
        )

    def probe(self, settings: S) -> tuple[Spaces, dict[str, Any]]:
        """For `plan`: the spaces and the protocol, from an environment that is tried once and closed."""
        with contextlib.closing(self.make_env(settings)) as env:
            check_api(env)
            return Spaces.of(env), protocol_of(env)


def build_agent(stock: type[A], settings: CommonSettings, *arguments: Any, **options: Any) -> A:
    """The subclass that `settings.agent` names, or else `stock`. Call it within `Devices.scope()`."""
    options |= {"execution": settings.execution, "precision": settings.precision, "seed": settings.seed}
    agent = (settings.agent or stock)(*arguments, **options)
    if not isinstance(agent, stock):
        raise BadInput(
            f"The agent must be a subclass of {stock.__name__}, and {type(agent).__name__} is not."
        )
    if agent.model is not arguments[0]:
        raise BadInput(
            f"{type(agent).__name__} must keep the model that it is given, since eval, load and export build that "
            "one. For a network of your own, bind the port's setting `network`."
        )
    for name, held in vars(agent).items():
        if isinstance(held, keras.Optimizer) and not held.built:
            raise BadInput(f"In __init__, make self.{name} with agents.as_optimizer(optimizer, network).")
    agent.holdings.freeze(settings.frozen_layers)
    return agent


def require_room(port: Port, settings: CommonSettings, plan: Plan) -> None:
    """Refuses networks and batches that cannot fit in memory. It builds the network once, so seed Keras afterwards."""
    model, stored = _outline(port, settings, plan), " and the stored transitions" if plan.replay_bytes else ""
    if model:
        widths = [name for name in vars(settings) if name.endswith(("_units", "_filters", "_width"))]
        to_lower = f"the network's sizes ({', '.join(widths)})" if widths else "the network's sizes"
        largest = max(model.weights, key=lambda weight: math.prod(weight.shape), default=None)
        if largest is not None and math.prod(largest.shape) > MAX_NUMBERS_IN_A_WEIGHT:
            raise BadInput(
                f"{largest.path} would have {' x '.join(f'{size:,}' for size in largest.shape)} weights, and the "
                f"limit is {MAX_NUMBERS_IN_A_WEIGHT:,} in one array. Lower {to_lower}."
            )
        # One more copy than a checkpoint holds, for the gradients.
        weight_bytes = 4 * sum(math.prod(each.shape) for each in model.weights) * (plan.weight_copies + 1)
        require_memory(weight_bytes + plan.replay_bytes, f"The networks{stored}", to_lower)
    if plan.batch:
        rows, to_lower = plan.batch
        row_bytes = _BYTES_PER_OBSERVED_NUMBER * gym.spaces.flatdim(plan.spaces.observation)
        row_bytes += _BYTES_PER_ACTIVATION * _activations(model) if model else 0
        require_memory(rows * row_bytes + plan.replay_bytes, f"A batch of {rows:,}{stored}", to_lower)


def _outline(port: Port, settings: CommonSettings, plan: Plan) -> keras.Model | None:
    """The network, whose weights have shapes and no values. None if it cannot be built so: the real build tells why."""
    try:
        with keras.StatelessScope(initialize_variables=False):
            return port.network(settings, plan.spaces)
    except Exception:
        return None
    finally:
        # Or Keras would allocate them at the end of its next stateless scope.
        global_state.set_global_attribute("uninitialized_variables", [])


def _activations(layer: keras.Layer) -> int:
    """Numbers that the layers with weights compute for one row."""
    if isinstance(layer, keras.Model):
        return sum(map(_activations, layer.layers))
    if not layer.trainable_weights:
        return 0
    try:
        return sum(math.prod(filter(None, output.shape[1:])) for output in keras.tree.flatten(layer.output))
    except AttributeError:  # A layer of a subclassed model does not know its output.
        return sum(weight.shape[-1] for weight in layer.trainable_weights if len(weight.shape) > 1)
