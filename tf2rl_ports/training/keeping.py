"""What follows from an evaluation's score: the best policy is kept, and `stop_at_return` ends the run."""

import functools
import math
from collections.abc import Callable

import numpy as np

from tf2rl_ports.config.resolved import Config
from tf2rl_ports.errors import RunFailure, logger
from tf2rl_ports.loops.base import EvaluationSchedule
from tf2rl_ports.policy.evaluation import Evaluation
from tf2rl_ports.policy.policy import Policy
from tf2rl_ports.policy.probe import take_probe
from tf2rl_ports.rl import weights
from tf2rl_ports.rl.seeds import derived_seed
from tf2rl_ports.run.history import Kept
from tf2rl_ports.run.run import Run
from tf2rl_ports.state import State
from tf2rl_ports.training.environment import network_spaces

_EVALUATIONS_PER_RUN = 20
_LONGEST_INTERVAL = 100_000
_OPEN_ENDED_INTERVAL = 10_000
ENOUGH_EPISODES = 10
"""The fewest on which a best policy, or a stop, may rest."""


def policy_state(policy: Policy, config: Config) -> State:
    """A checkpoint's part "policy"."""
    values = weights.values_of(policy.model.variables)
    if not all(np.isfinite(value).all() for value in values):
        raise RunFailure("Training diverged: the weights hold NaN or infinity. They were not saved.")
    state: State = {"spaces": policy.spaces.state(), "weights": values}
    if config.users_code.sources:
        state["probe"] = take_probe(policy.model, network_spaces(policy.spaces))
    if policy.agent:
        state["agent"] = {name: part for name, part in policy.agent.state().items() if name != "weights"}
    return state


def confirmed(run: Run, evaluation: Evaluation, play: Callable[[int, int], Evaluation]) -> Evaluation | None:
    """The evaluation that may decide a best policy or a stop; None if this one claims neither.

    A claim that rests on few episodes may be luck, so `play(episodes, seed)` tests it on new ones.
    """
    rows = _rows(evaluation)
    if not (_reach_goal(run, rows) or any(row.beats(run.history.best.get(row.game)) for row in rows)):
        return None
    if _have_enough_episodes(rows):
        return evaluation
    seed = derived_seed(run.settings.seed, "confirmation", evaluation.agent_steps or 0)
    longer = play(ENOUGH_EPISODES, seed)
    longer.agent_steps = evaluation.agent_steps
    return longer


def update_best_and_early_stop(run: Run, evaluation: Evaluation, policy: Policy) -> None:
    """Keeps the best policy per game, and stops when every game reaches `stop_at_return`.

    `evaluation` comes from `confirmed`, and `policy` is the one that played it.
    """
    rows = _rows(evaluation)
    for row in rows:
        run.keep_if_best(row, functools.partial(policy_state, policy, run.config))
    if _reach_goal(run, rows) and not run.stop_wanted:
        means = ", ".join(f"{row.mean_return:g} over {row.episodes} episodes" for row in rows)
        logger.info("A return of %s reaches %g, so the run ends.", means, run.settings.stop_at_return)
        run.stop()


def prepare_to_stop(run: Run, schedule: EvaluationSchedule, last_step: int | None) -> None:
    """For `stop_at_return`: makes sure of evaluations on the way, which never change what is learnt."""
    goal, best = run.settings.stop_at_return, [*run.history.best.values()]
    if goal is None:
        return
    if len({row.agent_steps for row in best}) == 1 and _reach_goal(run, best) and _have_enough_episodes(best):
        logger.info(
            "This run has reached the return of %g. To go on, raise --stop_at_return or leave it out.", goal
        )
        run.stop()
    elif not (schedule.interval and schedule.episodes and schedule.interval < (last_step or np.inf)):
        if not last_step:
            schedule.interval = schedule.interval or _OPEN_ENDED_INTERVAL
        elif not schedule.interval or schedule.interval >= last_step:
            schedule.interval = min(math.ceil(last_step / _EVALUATIONS_PER_RUN), _LONGEST_INTERVAL)
        schedule.episodes = schedule.episodes or schedule.closing_episodes or ENOUGH_EPISODES
        logger.info(
            "These settings would not evaluate before the end, so for --stop_at_return the run evaluates every "
            "%s steps, on %s episodes.",
            *(f"{schedule.interval:,}", schedule.episodes),
        )


def _rows(evaluation: Evaluation) -> list[Kept]:
    """One for each game, since the scores of different games are never pooled."""
    games, steps = evaluation.games or {"": evaluation.on_trained_tasks}, evaluation.agent_steps or 0
    return [
        Kept(steps, "", None, part.mean_return, len(part.returns), game, " ".join(part.tasks))
        for game, part in games.items()
    ]


def _reach_goal(run: Run, rows: list[Kept]) -> bool:
    goal = run.settings.stop_at_return
    return goal is not None and all((row.mean_return or 0.0) >= goal for row in rows)


def _have_enough_episodes(rows: list[Kept]) -> bool:
    return all((row.episodes or 0) >= ENOUGH_EPISODES for row in rows)
