"""The learner's side of a run: its actors' supervision, the logs, the evaluations and the saved state."""

import collections
import functools
import re
import time

from tf2rl_ports.agents.apex import ApeX
from tf2rl_ports.envs.player import Game
from tf2rl_ports.envs.rewards import RewardClip, RewardNormalizer
from tf2rl_ports.errors import BadInput, RunFailure
from tf2rl_ports.loops.base import EvaluationSchedule
from tf2rl_ports.policy.evaluation import Evaluation
from tf2rl_ports.ports.apex.cluster.roles import Endpoint
from tf2rl_ports.ports.apex.cluster.service import LearnerService, Source
from tf2rl_ports.ports.apex.cluster.supervisor import LocalSupervisor, Supervisor
from tf2rl_ports.ports.apex.games import game_of
from tf2rl_ports.ports.apex.loop import Learner
from tf2rl_ports.ports.apex.messages import Delivery, Report, WeightVector, Welcome
from tf2rl_ports.ports.apex.networks import policy_of
from tf2rl_ports.ports.apex.settings import ApexSettings
from tf2rl_ports.ports.apex.stages import without_previous_action
from tf2rl_ports.ports.apex.transitions import column_types
from tf2rl_ports.rl.packing import Packer
from tf2rl_ports.rl.prioritised_replay import Prioritisation, PrioritisedReplay
from tf2rl_ports.run.run import Run
from tf2rl_ports.state import State
from tf2rl_ports.training.contract import Plan, Port
from tf2rl_ports.training.trainer import Trainer

_IDLE_SECONDS = 0.05
_TAGS = {"loss": "data/loss", "seconds": "data/time", "td_error": "data/td_error"}


class ApexTrainer(Trainer[ApexSettings]):
    """Without an `endpoint`, it starts the actors itself."""

    agent: ApeX

    def __init__(
        self,
        port: Port[ApexSettings],
        settings: ApexSettings,
        plan: Plan,
        agent: ApeX,
        endpoint: Endpoint | None,
    ) -> None:
        super().__init__(port, settings)
        self.agent, self.policy = agent, policy_of(agent.model, settings, plan.spaces)
        episodes = settings.num_eval_episodes
        self.schedule = EvaluationSchedule(settings.eval_interval, episodes, episodes)
        space = without_previous_action(plan.spaces).observation
        packer = Packer(space.shape, space.dtype)
        self._types = column_types(packer)
        rule = Prioritisation(
            settings.alpha, settings.priority_epsilon, settings.beta_start, settings.beta_increment
        )
        capacity = settings.replay_capacity
        self.replay = PrioritisedReplay(capacity, self._types, plan.replay_bytes // capacity, rule)
        self.learner = Learner(settings, agent, self.replay, packer)
        self.learner.normalizer = RewardNormalizer.if_asked(plan.protocol, settings.discount_factor)
        # The actors clip. The notice comes from here, so that it appears once and where the user looks.
        surprises = settings.reward_clipping == "abs_one" and "emulator" not in plan.protocol
        self._announce_clipping = RewardClip(
            1.0 if surprises and not self.learner.normalizer else None, "apex.reward_clipping"
        )
        self._games: collections.Counter[int] = collections.Counter()
        self._endpoint = endpoint
        self._supervisor: Supervisor | None = None

    def train(self, run: Run) -> None:
        self.agent.updates = run.updates
        source = Source(
            lambda index: Welcome(self.settings.num_actors, run.agent_steps, self._games[index]),
            lambda: run.updates,
            WeightVector(self.agent).read,
        )
        service = LearnerService(run.config, self._types, source)
        supervisor = self._supervisor = (
            Supervisor(run.config, service, self._endpoint)
            if self._endpoint
            else LocalSupervisor(run.config, service)
        )
        take = functools.partial(self._take, run, service)
        first_step, last_step = run.agent_steps, self.settings.steps or self.settings.total_steps
        try:
            supervisor.start()
            while run.proceed() and run.agent_steps < last_step:
                if not self._actors_ready(run, supervisor, first_step):
                    time.sleep(_IDLE_SECONDS)
                    continue
                if metrics := self.learner.step(take):
                    self._log_update(run, metrics)
                self.evaluate_if_due(run)
        except Exception as error:
            supervisor.dismiss(str(error) or type(error).__name__)
            raise
        supervisor.dismiss()

    def state(self) -> State:
        agent = self.agent_state("agent")
        return {
            "agent": agent.pop("agent"),
            "replay": self.replay.state(),
            "replay_rng": self.learner.rng.bit_generator.state,
            "games": sorted(self._games.items()),
            "updates_owed": self.learner.updates_owed,
            "evaluated_at": self.schedule.last_eval_step,
            **agent,
            **({"reward_normalizer": self.learner.normalizer.state()} if self.learner.normalizer else {}),
        }

    def restore(self, state: State) -> None:
        self.restore_agent(state, "agent")
        self.replay.restore(state["replay"])
        if self.learner.normalizer:
            self.learner.normalizer.restore(state["reward_normalizer"])
        self.learner.rng.bit_generator.state = state["replay_rng"]
        self._games = collections.Counter(dict(state["games"]))
        self.learner.updates_owed = state["updates_owed"] if self.learner.warm else 0.0
        self.schedule.done(state["evaluated_at"])

    def close(self) -> None:
        self.learner.batches.close()
        if self._supervisor:
            self._supervisor.dismiss()
            self._supervisor.close()

    def log_evaluation(self, run: Run, evaluation: Evaluation) -> None:
        scores = {f"eval/score/{game}": part.mean_return for game, part in evaluation.games.items()}
        run.logs.board("learner").scalars(scores or {"eval/score": evaluation.mean_return}, run.updates)

    def _take(self, run: Run, service: LearnerService, wait: bool) -> Delivery | None:
        if not (queued := service.take(_IDLE_SECONDS if wait else 0.0)):
            return None
        for report in queued.delivery.reports:
            self._log_game(run, queued.actor, report)
        run.agent_steps += queued.delivery.steps
        self._announce_clipping(queued.delivery.largest_reward)
        return queued.delivery

    def _actors_ready(self, run: Run, supervisor: Supervisor, first_step: int) -> bool:
        try:
            return supervisor.ready()
        except (BadInput, RunFailure):
            # The trouble lies with the actors, so what has been learnt is sound.
            if run.agent_steps > first_step:
                run.save()
            raise

    def _log_update(self, run: Run, metrics: dict[str, float]) -> None:
        """A subclass's further metrics keep their names."""
        run.updates += 1
        tags = {_TAGS.get(name, name): value for name, value in metrics.items()}
        run.metrics.update(tags)
        run.logs.board("learner").scalars(tags, run.updates)

    def _log_game(self, run: Run, index: int, report: Report) -> None:
        game = game_of(self.settings, index)
        label = game if len(set(self.settings.env)) > 1 else ""
        run.record_game(Game(report.score, report.length), index, label, run.agent_steps + report.ended_at)
        folder = re.sub(r"[^\w-]", "_", game)
        run.logs.board(f"{folder}/actor_{index}").scalars(report.tags(), self._games[index])
        self._games[index] += 1
