"""Loads the policy of a run folder, which needs neither the replay nor the environment, and plays it."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gymnasium as gym

from tf2rl_ports.config.trust import Trust
from tf2rl_ports.errors import BadInput, require_whole
from tf2rl_ports.policy.evaluation import Evaluation
from tf2rl_ports.policy.video import filming
from tf2rl_ports.run.console import show_notices
from tf2rl_ports.run.files import replaceable
from tf2rl_ports.training.configure import StrPath, objects_of_run
from tf2rl_ports.training.registry import port_of
from tf2rl_ports.training.saved import Choice, find_policy

if TYPE_CHECKING:
    from tf2rl_ports.policy.policy import Policy


def load(run: StrPath, *, checkpoint: Choice = None, agent: Any = None, trust: bool = False) -> "Policy":
    """`policy.act(observation)` gives an action, and `policy.model` is its Keras model.

    `run` is a run folder or "pretrained:<preset>". `checkpoint` is "best" or a step; by default the newest.
    `agent` is the run's subclass, if it has an action rule of its own and cannot be imported.
    `trust` allows the code that someone else's run names to be imported and called.
    """
    show_notices()
    return find_policy(run, checkpoint).build(Trust(trust), agent=agent)[1]


def evaluate(
    run: StrPath,
    episodes: int = 10,
    seed: int = 0,
    *,
    video: StrPath | None = None,
    picture: StrPath | None = None,
    bindings: Sequence[str] = (),
    checkpoint: Choice = None,
    env: Any = None,
    agent: Any = None,
    trust: bool = False,
) -> Evaluation:
    """Plays whole games by the port's evaluation rule; one seed gives one result.

    `video` is an `.mp4` or `.gif` file to film them in, and `picture` an image file for a navigation run's paths.
    `bindings` change settings for this evaluation only, such as `dqn.eval_epsilon = 0`. `run`, `checkpoint`,
    `agent` and `trust` are as for `load`. `env` is as for `train`: another environment, or one that the run knows
    only by name.
    """
    show_notices()
    require_whole(1, episodes=episodes)
    require_whole(0, seed=seed)
    video, picture = (replaceable(output) if output else None for output in (video, picture))
    with filming(video) as film:
        saved = find_policy(run, checkpoint)
        flags = {"env": env, "env_kwargs": {} if isinstance(env, gym.Env) else None}
        objects = objects_of_run.get(Path(run).expanduser().resolve(), {})
        config, policy = saved.build(Trust(trust), bindings, agent, flags=flags, objects=objects)
        port = port_of(config)
        if picture and not port.draws_paths:
            raise BadInput("Only navigation runs have a picture of their paths. For the others, use --video.")
        watch = film or (lambda env: None)
        with config.in_gin():
            result: Any = port.evaluate(config.settings, policy, episodes, seed, watch, bool(video))
    result.agent_steps = saved.agent_steps
    if picture:
        result.save_picture(picture)
    return result
