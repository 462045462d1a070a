"""What a port provides. Everything else (folders, signals, checkpoints, evaluation, export) is shared."""

import contextlib
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

import gymnasium as gym
import keras

from tf2rl_ports.compute.devices import Devices
from tf2rl_ports.config import CommonSettings
from tf2rl_ports.config.env_settings import EnvSettings
from tf2rl_ports.config.statements import Binding
from tf2rl_ports.envs.checks import check_api
from tf2rl_ports.envs.make import protocol_of, with_reading
from tf2rl_ports.envs.spaces import Spaces
from tf2rl_ports.errors import BadInput
from tf2rl_ports.policy.evaluation import Evaluation, Watch, play_games
from tf2rl_ports.policy.policy import Policy
from tf2rl_ports.policy.video import Video
from tf2rl_ports.rl import weights
from tf2rl_ports.rl.named_weights import Networks
from tf2rl_ports.rl.seeds import derived_seed
from tf2rl_ports.run.checkpoints import Checkpoint
from tf2rl_ports.run.folder import RunSummary
from tf2rl_ports.run.run import Run
from tf2rl_ports.state import State
from tf2rl_ports.training.agent import Agent
from tf2rl_ports.training.freezing import freeze
from tf2rl_ports.training.job import Job
from tf2rl_ports.training.keeping import confirmed, update_best_and_early_stop
from tf2rl_ports.training.schedule import EvaluationSchedule
from tf2rl_ports.training.tf1 import Converted

logger = logging.getLogger(__name__)

S = TypeVar("S", bound=CommonSettings)
A = TypeVar("A", bound=Agent)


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


class Port(ABC, Generic[S]):
    """A port from outside the package binds under its class's name, or under its `name` if it has one."""

    settings_type: type[S]
    takes_roles: ClassVar[bool] = False
    """Whether `--job_name`, `--task` and `--learner` apply."""
    draws_paths: ClassVar[bool] = False
    """Whether `eval --picture` applies."""

    @abstractmethod
    def make_env(self, settings: S, *, render: bool = False) -> gym.Env: ...

    @abstractmethod
    def plan(self, settings: S) -> Plan:
        """Raises `BadInput` for anything that would fail later. Writes nothing into the run folder."""

    @abstractmethod
    def policy(self, settings: S, spaces: Spaces) -> Policy:
        """An untrained policy, built with no environment."""

    @abstractmethod
    def trainer(self, settings: S, plan: Plan, devices: Devices) -> "Trainer[S]":
        """Keras is seeded by now."""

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
        return Spaces.of(
            with_reading(env, settings.env_handling) if isinstance(settings, EnvSettings) else env
        )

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

    def further_networks(self, settings: S, spaces: Spaces, checkpoint: Checkpoint) -> Networks:
        """For `init_from`: the trained networks that a checkpoint holds besides the policy's."""
        return {}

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
            raise BadInput(f"So that it can be restored, call self.{name}.build(variables) in __init__.")
    freeze(agent, settings.frozen_layers)
    return agent


def tricks_apply(settings: CommonSettings) -> bool:
    """Whether a port may use its speed tricks, as far as each suits the network."""
    return settings.execution == "fast" and settings.agent is None and not settings.frozen_layers


class _Stopped(Exception):
    pass


class Trainer(ABC, Generic[S]):
    """One attempt at a run. The weights of `policy.model` are saved and restored for it; `state` has the rest."""

    policy: Policy
    agent: Any = None

    def __init__(self, port: Port[S], settings: S) -> None:
        self.port, self.settings = port, settings
        self.schedule = EvaluationSchedule()
        """Its `settled` is the checkpoint's step by the time that `restore` is called, which may correct it."""

    @abstractmethod
    def train(self, run: Run) -> None:
        """Loops while `run.proceed()`; the port's own stopping rule applies only if `settings.steps` is None.

        On return the state must be whole: a checkpoint follows. After an exception none does.
        """

    @abstractmethod
    def state(self) -> State: ...

    @abstractmethod
    def restore(self, state: State) -> None: ...

    @abstractmethod
    def close(self) -> None:
        """Ends every environment, thread and process. Called however the attempt ends."""

    def conclude(self, run: Run) -> None:
        """The closing evaluation. It follows the last checkpoint, so an extended run carries no trace of it."""
        if self.schedule.closing_is_due(run.agent_steps):
            self.evaluate(run, self.schedule.closing_episodes)

    def evaluate_if_due(
        self, run: Run, policy: Policy | None = None, meanwhile: Callable[[], Any] | None = None
    ) -> None:
        steps = run.agent_steps
        if self.schedule.is_due(steps) and self.evaluate(run, self.schedule.episodes, policy, meanwhile):
            self.schedule.done(steps)

    def log_evaluation(self, run: Run, evaluation: Evaluation) -> None:
        """Where a port writes its origin's own tags and files."""

    def networks(self) -> Networks:
        """Those that learn, each under the prefix of its layers' names."""
        return self.agent.named_networks() if isinstance(self.agent, Agent) else {"": self.policy.model}

    def adopt_weights(self) -> None:
        """Before the first step: `networks` were given trained weights, and whatever copies them must follow."""
        if isinstance(self.agent, Agent):
            self.agent.reset_targets()

    def agent_state(self, key: str) -> State:
        """For `state`: the agent's training variables under `key`, and whatever else it saves."""
        state = self.agent.state()
        rest = {name: value for name, value in state.items() if name not in ("weights", "training_variables")}
        return {key: state["training_variables"], "agent_rest": rest}

    def restore_agent(self, state: State, key: str) -> None:
        """For `restore`. The model has its saved weights by then."""
        stock = {"weights": weights.values_of(self.agent.model.variables), "training_variables": state[key]}
        self.agent.restore({**self.agent.state(), **stock, **state.get("agent_rest", {})})

    def evaluate(
        self,
        run: Run,
        episodes: int,
        policy: Policy | None = None,
        meanwhile: Callable[[], Any] | None = None,
    ) -> Evaluation | None:
        """Evaluates and adds to `evals.csv`. None if a signal cut it short, or if no episode is wanted.

        Where workers train on, the row has the step at which it began, and `meanwhile` can look after them.
        """
        if not episodes:
            return None
        policy, steps = policy or self.policy, run.agent_steps
        policy.xla = self.settings.execution == "fast"
        name = run.folder / "videos" / f"step-{steps:09d}.mp4"
        seed = derived_seed(self.settings.seed, "evaluation", steps)
        try:
            with Video(name) if self.settings.eval_video else contextlib.nullcontext() as video:

                def watch(env: gym.Env) -> None:
                    if not run.alive():
                        raise _Stopped
                    if meanwhile:
                        meanwhile()
                    if video:
                        video.add(env)

                result = self.port.evaluate(self.settings, policy, episodes, seed, watch, bool(video))
            result.agent_steps, video = int(steps), None
            decisive = confirmed(
                run,
                result,
                lambda more, seed: self.port.evaluate(self.settings, policy, more, seed, watch, False),
            )
        except _Stopped:
            return None
        for task, part in (result.tasks or {"": result}).items():
            figures = (len(part.returns), part.mean_return, part.std_return, part.mean_length, part.cut_off)
            run.record_evaluation(task, *figures, agent_steps=steps)
        logger.info("Evaluation at step %s: %s.", f"{steps:,}", result.summary())
        if decisive:
            update_best_and_early_stop(run, decisive, policy)
        self.log_evaluation(run, result)
        run.notify("on_evaluation", result)
        return result
