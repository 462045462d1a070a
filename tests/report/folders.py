"""Makes up run folders, so that every expected figure can be worked by hand."""

import csv
import json

CARTPOLE = {"id": "CartPole-v0", "name": "CartPole-v0", "frames_per_step": 1, "max_episode_steps": 200}


def classic(name, limit):
    return {"id": name, "name": name, "frames_per_step": 1, "max_episode_steps": limit}


def atari(game="Pong", sticky=0.0, noop_max=30, frames_per_step=4):
    protocol = {"sticky_actions": sticky, "noop_max": noop_max, "frames_per_step": frames_per_step}
    return {"id": f"ALE/{game}-v5", "name": game, "max_episode_steps": 27_000, **protocol}


def steady(score, steps=10_000, every=100):
    """Episodes as (agent steps, return), all with one score."""
    return [(at, score) for at in range(every, steps + 1, every)]


def write_run(
    folder,
    episodes,
    *,
    preset="dqn/cartpole",
    seed=0,
    environment=CARTPOLE,
    evals=(),
    settings=None,
    **record,
):
    """`episodes` holds (agent steps, return[, length]) and `evals` (agent steps, mean return[, task])."""
    port, frames = preset.split("/")[0], environment["frames_per_step"]
    steps = record.pop("agent_steps", episodes[-1][0] if episodes else 0)
    folder.mkdir(parents=True)
    record = {
        "format": 1,
        "port": port,
        "preset": preset,
        "seed": seed,
        "status": "finished",
        "agent_steps": steps,
        "env_frames": steps * frames,
        "updates": 0,
        "train_seconds": 1.0,
        "versions": {"tensorflow": "2.20.0"},
        "environment": environment,
        **record,
    }
    (folder / "run.json").write_text(json.dumps(record))
    bindings = {"seed": seed, "steps": steps, "gamma": 0.99, **(settings or {})}
    lines = [
        "# A comment = no binding",
        "import os",
        *(f"{port}.{key} = {value!r}" for key, value in bindings.items()),
    ]
    (folder / "config.gin").write_text("\n".join(lines) + "\n")
    _write_csv(
        folder / "episodes.csv",
        "agent_steps,env_frames,worker,task,return,length,seconds",
        [[at, at * frames, 0, "", score, *(length or [10]), 0.5] for at, score, *length in episodes],
    )
    _write_csv(
        folder / "evals.csv",
        "agent_steps,env_frames,task,episodes,mean_return,std_return,mean_length,cut_off,seconds",
        [[at, at * frames, *(task or [""]), 5, score, 0, 10, 0, 0.5] for at, score, *task in evals],
    )
    return folder


def _write_csv(path, header, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([header.split(","), *rows])


def read_csv(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))
