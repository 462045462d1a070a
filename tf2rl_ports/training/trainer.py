"""The trainer drives a loop, with evaluations, and says what a checkpoint holds."""

from typing import TYPE_CHECKING, Any, Generic, TypeVar

import gymnasium as gym

from tf2rl_ports.agents.base import Agent
from tf2rl_ports.config import CommonSettings
from tf2rl_ports.errors import logger
from tf2rl_ports.loops.base import EvaluationSchedule, Loop, Stopped
from tf2rl_ports.policy.evaluation import Evaluation, Watch
from tf2rl_ports.policy.policy import Policy, policy_of
from tf2rl_ports.policy.video import filming
from tf2rl_ports.rl import weights
from tf2rl_ports.rl.named_weights import Networks
from tf2rl_ports.rl.seeds import derived_seed
from tf2rl_ports.run.run import Run
from tf2rl_ports.state import State
from tf2rl_ports.training.keeping import confirmed, update_best_and_early_stop
from tf2rl_ports.training.old_states import upgraded

if TYPE_CHECKING:
    from tf2rl_ports.training.contract import Port


S = TypeVar("S", bound=CommonSettings)


class Trainer(Generic[S]):
    """One attempt at a run. The weights of `policy.model` are saved and restored for it; `state` has the rest.

    For an algorithm that fits no `Loop`, subclass it: set `policy`, and write `train`, `state`, `restore` and `close`.
    """

    policy: Policy
    agent: Any = None

    def __init__(self, port: "Port[S]", settings: S, loop: Loop | None = None) -> None:
        self.port, self.settings, self.schedule = port, settings, EvaluationSchedule()
        self._frozen: Policy | None = None
        self.loop: Any = loop
        if loop:
            self.agent, self.schedule = loop.agent, loop.schedule
            self.policy = policy_of(loop.agent)

    def train(self, run: Run) -> None:
        """Loops while `run.proceed()`; the port's own stopping rule applies only if `settings.steps` is None.

        On return the state must be consistent: a checkpoint follows. After an exception none does.
        """
        loop = self.loop
        with loop.running(run):
            while True:
                if self.schedule.is_due(run.agent_steps) and loop.may_evaluate(run):
                    self._evaluate_between_steps(run)
                if not run.proceed(loop.paused) or (self.settings.steps is None and loop.is_finished(run)):
                    return
                loop.advance(run)

    def state(self) -> State:
        agent = {name: part for name, part in self.agent.state().items() if name != "weights"}
        return {"loop": self.loop.state(), "agent": agent, "last_eval_step": self.schedule.last_eval_step}

    def restore(self, state: State) -> None:
        """The model has its saved weights by now, and `schedule.last_eval_step` is the checkpoint's step."""
        state = upgraded(state, self.loop)
        self.agent.restore({**state["agent"], "weights": weights.values_of(self.agent.model.variables)})
        self.loop.restore(state["loop"])
        self.schedule.last_eval_step = state["last_eval_step"]

    def close(self) -> None:
        """Ends every environment, thread and process. Called however the attempt ends."""
        self.loop.close()

    def conclude(self, run: Run) -> None:
        """The closing evaluation. It follows the last checkpoint, so an extended run carries no trace of it."""
        if self.schedule.closing_is_due(run.agent_steps):
            self.evaluate(run, self.schedule.closing_episodes)

    def networks(self) -> Networks:
        """Those that learn, each under the prefix of its layers' names."""
        if isinstance(self.agent, Agent):
            return self.agent.holdings.trained_networks()
        return {"": self.policy.model}

    def adopt_weights(self) -> None:
        """Before the first step: `networks` were given trained weights, and whatever copies them must follow."""
        if self.loop:
            self.loop.adopt_weights()
        elif isinstance(self.agent, Agent):
            self.agent.reset_targets()

    def evaluate_if_due(self, run: Run, policy: Policy | None = None) -> None:
        steps = run.agent_steps
        if self.schedule.is_due(steps) and self.evaluate(run, self.schedule.episodes, policy):
            self.schedule.done(steps)

    def evaluate(self, run: Run, episodes: int, policy: Policy | None = None) -> Evaluation | None:
        """Evaluates and adds to `evals.csv`. None if a signal cut it short, or if no episode is wanted.

        Where workers train on, the row has the step at which it began.
        """
        if not episodes:
            return None
        if self.policy.agent:  # Its rule may read what has changed since the last evaluation.
            self.policy = policy_of(self.agent)
        trains_on, policy, steps = policy is not None and self.loop, policy or self.policy, run.agent_steps
        policy.xla = self.settings.execution == "fast"
        name = run.folder / "videos" / f"step-{steps:09d}.mp4"

        def play(episodes: int, seed: int, film: Watch | None = None) -> Evaluation:
            def watch(env: gym.Env) -> None:
                if not run.alive():
                    raise Stopped
                if trains_on:
                    self.loop.supervise(run)
                if film:
                    film(env)

            return self.port.evaluate(self.settings, policy, episodes, seed, watch, bool(film))

        try:
            with filming(name if self.settings.eval_video else None) as film:
                result = play(episodes, derived_seed(self.settings.seed, "evaluation", steps), film)
            result.agent_steps = int(steps)
            decisive = confirmed(run, result, play)
        except Stopped:
            return None
        for task, part in (result.tasks or {"": result}).items():
            figures = (len(part.returns), part.mean_return, part.std_return, part.mean_length, part.cut_off)
            run.record_evaluation(task, *figures, agent_steps=steps)
        logger.info("Evaluation at step %s: %s.", f"{steps:,}", result.summary())
        if decisive:
            update_best_and_early_stop(run, decisive, policy)
        if self.loop:
            self.loop.log_evaluation(run, result)
        run.notify("on_evaluation", result)
        return result

    def _evaluate_between_steps(self, run: Run) -> None:
        if self.loop.trains_during_evaluation and not self.policy.agent:
            with self.agent.devices.as_default():
                self._frozen = self._frozen or self.port.policy(self.settings, self.policy.spaces)
            weights.load(self._frozen.model, weights.values_of(self.policy.model.variables))
            self.evaluate_if_due(run, self._frozen)
        else:
            with self.loop.paused():
                self.evaluate_if_due(run)
