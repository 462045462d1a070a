"""What surrounds both loops: the origin's evaluations, its files and its tags."""

import ast
import pprint
import subprocess
from abc import abstractmethod
from pathlib import Path
from typing import TypeVar

import numpy as np

import tf2rl_ports
from tf2rl_ports.envs.rewards import RewardClip, RewardNormalizer
from tf2rl_ports.errors import require_finite
from tf2rl_ports.policy.evaluation import Evaluation
from tf2rl_ports.ports.actor_critic.agent import ActorCritic
from tf2rl_ports.ports.actor_critic.fast import Programs, suits
from tf2rl_ports.ports.actor_critic.layers import GLPQ, glpq_temperature
from tf2rl_ports.ports.actor_critic.loop import Segment, counter
from tf2rl_ports.ports.actor_critic.networks import policy_of
from tf2rl_ports.ports.actor_critic.settings import ActorCriticSettings
from tf2rl_ports.run.files import write_text
from tf2rl_ports.run.run import Run
from tf2rl_ports.state import State
from tf2rl_ports.training.contract import Plan, Port, Trainer, tricks_apply
from tf2rl_ports.training.schedule import EvaluationSchedule

S = TypeVar("S", bound=ActorCriticSettings)

_LOG_EVERY_UPDATES = 50


class ActorCriticTrainer(Trainer[S]):
    agent: ActorCritic
    name: str
    loss_scope: str
    """Where the origin's loss tags lie."""

    def __init__(self, port: Port[S], settings: S, plan: Plan, agent: ActorCritic) -> None:
        super().__init__(port, settings)
        self.agent, self.policy = agent, policy_of(agent.model, settings, plan.spaces)
        episodes = settings.eval_episodes
        self.schedule = EvaluationSchedule(settings.eval_interval, episodes, episodes, settled=-1)
        self.evaluations = 0
        self.is_atari = "emulator" in plan.protocol
        is_stock = type(agent) is ActorCritic and settings.precision == "float32"
        self.is_fast = tricks_apply(settings) and is_stock and suits(agent.model)
        self.programs: list[Programs] = []
        self._normalizer = RewardNormalizer.if_asked(plan.protocol, settings.gamma)
        self._clip = RewardClip(None if self._normalizer else settings.reward_limit)
        self._annealed = [
            layer for layer in agent.model.layers if isinstance(layer, GLPQ) and settings.lpq_pN
        ]

    @abstractmethod
    def loop_state(self) -> State: ...

    def segment(self, environments: int, worker: int = 0) -> Segment:
        memory = np.zeros((environments, self.agent.memory.size), np.float32)
        return Segment(self.settings, memory, self._clip, self._normalizer, worker)

    def begin(self, run: Run) -> None:
        self._scores = run.logs.file("scores.csv", "Episode,Score")
        if not (path := run.folder / "hyper_parameters.txt").exists():
            write_text(path, _hyper_parameters(run))
        if self.programs and not run.resumed:
            run.board.graph(self.programs[0].learn.concrete.graph.as_graph_def().SerializeToString())

    def after_update(
        self, run: Run, agent: ActorCritic, metrics: dict[str, float], number: int | None
    ) -> None:
        """`number` counts the updates of the loop whose metrics are logged, and is None for the others."""
        require_finite(metrics["loss"])
        self.anneal(counter(run))
        if number is not None and number % _LOG_EVERY_UPDATES == 0:
            origins = {"Loss": metrics["loss"]}
            if (values := agent.latest.get("value")) is not None:
                origins["MaxAbsValue"] = np.abs(values).max()
            run.log(
                {**{f"{self.loss_scope}/{name}": value for name, value in origins.items()}, **metrics},
                counter(run),
            )

    def anneal(self, T: int) -> None:
        """With `lpq_pN`, moves GLPQ's greatest probability there from `lpq_p0` over the run."""
        for layer in self._annealed:
            first, last = self.settings.lpq_p0, self.settings.lpq_pN or 0.0
            probability = first + (last - first) * min(T / self.settings.T_max, 1.0)
            layer.temperature.assign(glpq_temperature(probability, self.policy.spaces.action_size))

    def evaluation_is_due(self, run: Run) -> bool:
        """As in the origin, the first follows the first update."""
        return self.schedule.is_due(run.agent_steps) and run.updates > 0

    def log_evaluation(self, run: Run, evaluation: Evaluation) -> None:
        self._scores.row(self.evaluations, evaluation.mean_return)
        run.log({"Evaluation/Score": evaluation.mean_return}, self.evaluations)
        self.evaluations += 1

    def state(self) -> State:
        agent = self.agent_state("slots")
        return {
            "slots": agent["slots"],
            "evaluations": self.evaluations,
            "evaluated_at_update": 0,  # Stored runs have this key, and nothing reads it.
            **self.loop_state(),
            **agent,
            "settled": self.schedule.settled,
            **({"reward_normalizer": self._normalizer.state()} if self._normalizer else {}),
        }

    def restore(self, state: State) -> None:
        self.restore_agent(state, "slots")
        self.evaluations = state["evaluations"]
        if self._normalizer:
            self._normalizer.restore(state["reward_normalizer"])
        self.schedule.settled = state.get("settled", (self.evaluations - 1) * self.settings.eval_interval)


def _hyper_parameters(run: Run) -> str:
    values = {"log_dir": str(run.folder), "git_description": _git_description()}
    for name, text in run.config.bindings().items():
        try:
            value = ast.literal_eval(text)
        except (SyntaxError, ValueError):
            value = text  # A reference to a part.
        values[name.removeprefix(f"{run.config.owner}.")] = value
    return pprint.pformat(values) + "\n"


def _git_description() -> str:
    """The commit of a checkout; the version of an installed package."""
    root = Path(tf2rl_ports.__file__).parent.parent
    try:
        command = ["git", "--git-dir", str(root / ".git"), "describe", "--always"]
        return subprocess.run(command, capture_output=True, text=True, check=True, timeout=10).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return tf2rl_ports.__version__
