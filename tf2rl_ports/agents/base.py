"""What all agents share: acting, one gradient step on a loss, target networks, and saving."""

import contextlib
import copy
import functools
import threading
from abc import ABCMeta, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, Literal, Self

import keras
import numpy as np
import tensorflow as tf

from tf2rl_ports.agents.holdings import Holdings
from tf2rl_ports.compute.devices import Devices, Execution
from tf2rl_ports.compute.distinct_patches import through_patches
from tf2rl_ports.compute.executor import Executor
from tf2rl_ports.compute.precision import Precision, computing_in
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.errors import BadInput
from tf2rl_ports.policy.policy import ActionRule, Deterministic, Policy
from tf2rl_ports.rl import weights
from tf2rl_ports.rl.distributions import distribution_for
from tf2rl_ports.rl.losses import by_row, penalty_of, require_one_for_each_row, stacked_means
from tf2rl_ports.rl.optimizers import KerasOptimizer, Optimizer, as_optimizer
from tf2rl_ports.rl.seeds import stream
from tf2rl_ports.rl.transitions import AgentActions
from tf2rl_ports.state import State

Metrics = dict[str, tf.Tensor]
Loss = Callable[[Any], tuple[tf.Tensor, Metrics]]
Learn = Callable[[Any, tf.Tensor], Metrics]
Clip = Callable[[Sequence[tf.Tensor]], Sequence[tf.Tensor]]

_COUNTING = threading.Lock()


class _NotesHoldings(ABCMeta):
    """What an agent holds is noted after its subclass's `__init__`, so that later changes can be saved."""

    def __call__(cls, *arguments: Any, **options: Any) -> Any:
        agent = super().__call__(*arguments, **options)
        _refuse_hidden_attributes(agent)
        agent.holdings = Holdings(agent)
        return agent


class Agent(metaclass=_NotesHoldings):
    """A Keras model, a loss and an optimizer. It knows nothing of gin or files.

    `optimizer` is one of TF1's, which needs `learning_rate`, or a Keras one, which keeps its own rate unless
    that is given. `clip` maps gradients to gradients. With `spaces`, `act` and `update` speak in the
    environment's actions. Everywhere else, discrete actions count from 0 and continuous ones lie in [-1, 1].
    """

    holdings: Holdings
    details: tuple[str, ...] = ()
    """Metrics that `update` also keeps whole, in `latest`. "gradients" stands for the clipped gradients."""
    target_period: int | None = None
    """`update` calls `sync_target` after so many updates."""
    rows_vary = False
    """Whether batches differ in size. One trace without XLA then serves all but those of `usual_rows`."""
    usual_rows: int | None = None
    numpy_network: Callable[[Any], Any] | None = None
    """Set by a loop, while it acts in the place of `model`."""
    evaluation_rng: np.random.Generator | None = None
    """Set while a subclass's rule is evaluated: `action_rule` then draws the action that does not explore."""
    private_weights: Sequence[tf.Tensor] = ()
    """A thread's copy of the model's weights, on which it acts and takes gradients."""
    saved_in_order: ClassVar[tuple[str, ...]] = ("optimizer",)
    """The attributes whose variables `state` holds as one list, networks first. Any others are saved by name."""

    def __init__(
        self,
        model: keras.Model,
        optimizer: Optimizer | keras.Optimizer,
        *,
        learning_rate: float | None = None,
        clip: Clip | None = None,
        reduction: Literal["mean", "sum"] = "mean",
        tau: float = 1.0,
        spaces: Spaces | None = None,
        execution: Execution = "fast",
        precision: Precision = "float32",
        devices: Devices | None = None,
        seed: int = 0,
    ) -> None:
        self.model, self.optimizer = model, as_optimizer(optimizer, model, learning_rate)
        self.learning_rate, self.clip, self.reduction = learning_rate, clip, reduction
        self.spaces, self.seed, self.precision = spaces, seed, precision
        self.tau = tau
        """The share of its network's weights that `move_targets` gives a target."""
        self.action_rule: ActionRule = Deterministic()
        """Turns `policy_outputs` into actions. By default they are logits, or for a Box the action itself."""
        if spaces and not spaces.continuous:
            self.action_rule = distribution_for(spaces.action)
        self.devices = (devices or Devices()).executing(execution)
        self.execute = Executor(self.devices)
        # On a CPU, the gradients of convolutions are faster without XLA.
        self.use_xla = self.devices.on_gpu or all(len(each.shape) < 4 for each in model.trainable_variables)
        self.updates = self.agent_steps = 0
        """A run keeps `agent_steps` up to date, for schedules."""
        self.rng = stream(seed, "agent")
        """For draws in `prepare`."""
        self.latest: dict[str, Any] = {}
        self.target_pairs: list[tuple[keras.Model, keras.Model]] = []
        self.shared = self
        """The agent of which a thread has a copy."""

    @abstractmethod
    def loss(self, batch: Any) -> tuple[tf.Tensor, Metrics]:
        """One loss for each row of the batch, [B], and any tensors whose means should be logged."""

    def policy_outputs(self, observations: Any) -> Any:
        """What `action_rule` reads, for a batch, as TensorFlow code."""
        return self.model(observations)

    def explore(self, observation: Any, rng: np.random.Generator) -> Any:
        """The action to play in training."""
        return self.action_rule.draw(self.outputs(observation), rng)

    def choose(self, observation: Any, rng: np.random.Generator | None) -> Any:
        """`act`, in the agent's units."""
        if rng is not None:
            return self.explore(observation, rng)
        if self.evaluation_rng:
            return self.action_rule.draw(self.outputs(observation), self.evaluation_rng)
        return self.execute(self.action_rule.best, self.outputs(observation)[None])[0]

    def act(self, observation: Any, rng: np.random.Generator | None = None) -> Any:
        """The environment's action for one observation: the best one, or with `rng` one that explores."""
        action = self.choose(self.spaces.carry(observation) if self.spaces else observation, rng)
        return self.spaces.to_env(action) if self.spaces else action

    def outputs(self, observation: Any) -> Any:
        """`policy_outputs` for one observation, as arrays."""
        if self.numpy_network:
            return self.numpy_network(observation)
        is_nested = isinstance(observation, dict)
        return self.execute(self._outputs, observation if is_nested else np.asarray(observation))

    def reset(self) -> None:
        """Call at the start of each episode: an agent forgets what it carries from step to step."""

    def as_policy(self) -> Policy:
        """On the agent's own weights, and without any rule that runs in Python."""
        assert self.spaces
        return Policy(self.model, self.spaces, self.action_rule, self.policy_outputs)

    def update(self, batch: Any, learn: Learn | None = None) -> dict[str, float]:
        """One update. Returns the mean of each metric from before it, with "loss"."""
        batch = self.prepared(batch)
        any_rows = self.rows_vary and len(batch.action) != self.usual_rows
        arguments = learn or self.learn, batch, self.learning_rate or 0.0
        means, self.latest = self.execute(self._summary, *arguments, xla=self.use_xla, any_rows=any_rows)
        self.count_updates(1)
        ((names, values),) = means.items()
        return dict(zip(names, values.tolist(), strict=True))

    def update_with(self, learn: Learn, batch: Any) -> dict[str, float]:
        """For a subclass's `update`: one with another method in the place of `learn`."""
        return Agent.update(self, batch, learn)

    def prepare(self, batch: Any) -> Any:
        """What `loss` is given, from a batch in the agent's units. Runs in NumPy, and may draw from `self.rng`."""
        return batch

    def learn(self, batch: Any, learning_rate: tf.Tensor) -> Metrics:
        """One update, as TensorFlow code."""
        return self.minimize(self.loss, batch, self.optimizer, learning_rate)

    def minimize(
        self, loss: Loss, batch: Any, optimizer: Optimizer, learning_rate: tf.Tensor | float
    ) -> Metrics:
        """One step of `optimizer` down the gradient of `loss`."""
        if not isinstance(optimizer, Optimizer):
            raise TypeError("In __init__, make that optimizer with agents.as_optimizer(optimizer, network).")
        gradients, metrics = self.gradients(loss, batch, optimizer.variables)
        clipped = self.apply(gradients, optimizer, learning_rate)
        return {**metrics, "gradients": clipped} if "gradients" in self.details else metrics

    def gradients(
        self, loss: Loss, batch: Any, variables: Sequence[tf.Variable]
    ) -> tuple[list[tf.Tensor], Metrics]:
        """Of the batch's reduced loss plus the `losses` of the trained models. Each replica takes some rows."""
        columns, networks = tf.nest.flatten(batch), self.holdings.networks()
        rows = tf.cast(columns[0].shape[0] or tf.shape(columns[0])[0], tf.float32)
        learnt = set(map(id, variables))
        trained = [each for each in networks if learnt & set(map(id, weights.trainable(each)))]
        owners = (each for each in self.holdings.optimizers() if each.variables is variables)
        scale = next((each.loss_scale() for each in owners), 1.0)
        if self.private_weights:
            pairs = zip(self.model.variables, self.private_weights, strict=True)
            private = {id(weight.value): own for weight, own in pairs}
            variables = [private.get(id(each), each) for each in variables]

        def per_example_loss(*replica_columns: tf.Tensor) -> tuple[tf.Tensor, Metrics]:
            replica_batch = tf.nest.pack_sequence_as(batch, replica_columns)
            with self.own_weights(), self.faster_passes():
                losses, metrics = loss(replica_batch)
                penalty = penalty_of(trained, tf.cast(tf.shape(replica_columns[0])[0], tf.float32))
            require_one_for_each_row(losses, replica_columns[0])
            if isinstance(importance := getattr(replica_batch, "importance", None), tf.Tensor):
                losses, metrics = importance * losses, {"td_error": tf.abs(losses), **metrics}
            losses = (losses / rows if self.reduction == "mean" else losses) + penalty / rows
            return scale * losses, {
                **{name: by_row(each, losses) for name, each in metrics.items()},
                "loss": losses,
            }

        # Batch statistics are summed across devices in mid-pass, which XLA cannot span.
        xla = self.use_xla and not any(network.non_trainable_variables for network in trained)
        gradients, metrics = self.devices.gradients(per_example_loss, columns, variables, xla=xla)
        gradients = [tf.cast(gradient, tf.float32) / scale for gradient in gradients]
        return gradients, {**metrics, "loss": tf.reduce_sum(metrics["loss"])}

    def apply(
        self, gradients: Sequence[tf.Tensor], optimizer: Optimizer, learning_rate: tf.Tensor | float
    ) -> Sequence[tf.Tensor]:
        """Clips, and takes the optimizer's step. Returns the clipped gradients, if `details` asks for them."""

        def step(gradients: Sequence[tf.Tensor], learning_rate: tf.Tensor) -> Sequence[tf.Tensor]:
            clipped = self.clip(gradients) if self.clip else gradients
            optimizer.apply(clipped, learning_rate)
            return clipped if "gradients" in self.details else []  # XLA writes out whatever is returned.

        # Keras spreads its own step over the devices.
        fused = step if isinstance(optimizer, KerasOptimizer) else self.devices.fused(step)
        with self.shared.devices.as_default():
            return fused(gradients, learning_rate)

    def add_target(self, network: keras.Model, target: keras.Model | None = None) -> keras.Model:
        """For `__init__`: a target network that follows `network`. By default it is a copy."""
        # A function that builds networks may have put the same layer objects in both.
        if target is None or weights.share_weights(target, network):
            target = weights.copy_of(network)
        weights.share_statistics(target, network)
        self.target_pairs.append((target, network))
        return target

    def move_targets(self) -> None:
        """Moves each target `tau` of the way to its network, as TensorFlow code."""
        for target, network in self.target_pairs:
            weights.blend_into(target, network, self.tau)

    def sync_target(self) -> None:
        """`move_targets`, from Python."""
        self.execute(self._sync_target, xla=False)

    def reset_targets(self) -> None:
        """Makes each target a copy of its network, after that was given trained weights."""
        for target, network in self.target_pairs:
            weights.blend_into(target, network)
        self.holdings.finalize()

    def for_thread(self, execute: Executor) -> Self:
        """A shallow copy that computes where `execute` does. Its updates change the shared weights."""
        own = copy.copy(self)
        own.execute, own.devices, own.holdings = execute, execute.devices, Holdings(own)
        # XLA cannot change variables that lie on another device.
        own.use_xla = self.use_xla and own.devices.names == self.devices.names
        return own

    def synchronize(self) -> None:
        """Gives this thread a copy of the shared weights."""
        self.private_weights = self.execute(self._read_model, xla=False, as_tensors=True)

    @contextlib.contextmanager
    def own_weights(self) -> Iterator[None]:
        """Within this, `model` computes with the thread's weights. Statistics that a pass changes are shared."""
        if not self.private_weights:
            yield
            return
        mapping = list(zip(self.model.variables, self.private_weights, strict=True))
        with keras.StatelessScope(mapping, collect_losses=True) as scope:
            before = dict(scope.state_mapping)
            yield
        for variable in (each for network in self.holdings.networks() for each in network.variables):
            if (value := scope.get_current_value(variable)) is not before.get(id(variable)):
                variable.assign(value)

    @contextlib.contextmanager
    def faster_passes(self) -> Iterator[None]:
        """For an update's passes: the chosen precision, and on a CPU each distinct patch of the screens once."""
        networks = self.holdings.networks()
        on_patches = self.devices.xla and not self.use_xla and self.precision == "float32"
        with computing_in(self.precision, networks), through_patches(networks if on_patches else ()):
            yield

    def state(self) -> State:
        """Copies of all that it holds: networks, optimizers, variables, and plain attributes that have changed."""
        return self.holdings.state()

    def restore(self, state: State) -> None:
        self.holdings.restore(state)

    def overrides(self, *methods: str) -> bool:
        """Whether any of these methods is a user's own."""
        return any(_is_users(type(self), name) for name in methods)

    @property
    def acts_in_python(self) -> bool:
        """Whether a subclass has its own way from an observation to the action, which a loop must then call."""
        return self.overrides("act", "choose", "explore", "outputs")

    def prepared(self, batch: Any) -> Any:
        """`prepare`, for a batch as `update` takes it."""
        actions = getattr(batch, "action", None)
        if self.spaces and actions is not None and not isinstance(actions, AgentActions):
            batch = self.spaces.carry_batch(batch)._replace(action=self.spaces.from_env(actions))
        prepared = self.prepare(batch)
        if hasattr(batch, "importance") and not hasattr(prepared, "importance"):
            raise BadInput(
                f"With a prioritised replay, {type(self).__name__}.prepare must keep `importance`."
            )
        return prepared

    def count_updates(self, count: int) -> None:
        with _COUNTING:
            self.updates = self.shared.updates = self.shared.updates + count
        if self.target_period and self.updates % self.target_period == 0:
            self.sync_target()

    def _summary(self, learn: Learn, batch: Any, learning_rate: tf.Tensor) -> tuple[Any, Metrics]:
        metrics = learn(batch, learning_rate)
        names, means = stacked_means(metrics)
        return {names: means}, {name: metrics[name] for name in self.details if name in metrics}

    def _outputs(self, observation: Any) -> Any:
        with self.own_weights():
            outputs = self.policy_outputs(tf.nest.map_structure(lambda part: part[None], observation))
        return tf.nest.map_structure(lambda output: output[0], outputs)

    def _read_model(self) -> list[tf.Tensor]:
        """TensorFlow copies on write, so these keep their values when the variables change."""
        return [tf.identity(variable.value) for variable in self.model.variables]

    def _sync_target(self) -> None:
        with self.own_weights():
            self.devices.fused(self.move_targets)()


@functools.cache
def _is_users(kind: type, method: str) -> bool:
    return not getattr(kind, method, Agent.act).__module__.startswith("tf2rl_ports.")


def _refuse_hidden_attributes(agent: Agent) -> None:
    """What a stock `__init__` assigns would hide a subclass's attribute or method of that name."""
    stock: list[Any] = [kind for kind in type(agent).__mro__ if kind.__module__.startswith("tf2rl_ports.")]
    assigned = {name for kind in stock for name in kind.__init__.__code__.co_names} & vars(agent).keys()
    for kind in set(type(agent).__mro__).difference(stock):
        for name in assigned & vars(kind).keys():
            if vars(agent)[name] is not getattr(type(agent), name):
                raise BadInput(
                    f"{kind.__name__}.{name} would have no effect. Assign it at the end of __init__."
                )
