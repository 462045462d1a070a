"""From presets to a report in one call."""

import functools
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tf2rl_ports.errors import BadInput, RunFailure, logger, require_whole
from tf2rl_ports.experiments.grid import Vary, read_arms, read_presets, resolve_arms
from tf2rl_ports.experiments.local import REFUSED, Task, pack_call, run_locally, slots
from tf2rl_ports.experiments.slurm import run_on_slurm, sbatch_options
from tf2rl_ports.report.document import Report
from tf2rl_ports.report.groups import Labels, split_by
from tf2rl_ports.run.console import show_notices
from tf2rl_ports.training.configure import StrPath, listed
from tf2rl_ports.training.launch import checked_devices, train


def reproduce(
    presets: StrPath | type | Sequence[StrPath | type],
    *,
    seeds: int | Iterable[int] = 3,
    first_seed: int = 0,
    out: StrPath = "runs",
    jobs: int | None = None,
    slurm: Mapping[str, Any] | None = None,
    vary: Vary = (),
    steps: int | None = None,
    env: Any = None,
    env_kwargs: Mapping[str, Any] | None = None,
    workers: int | None = None,
    devices: int | str | None = None,
    agent: Callable[..., Any] | str | None = None,
    callbacks: Any = (),
    gin_file: StrPath | Sequence[StrPath] = (),
    bindings: str | Sequence[str] = (),
    title: str | None = None,
    last_episodes: int | None = None,
    labels: Labels | None = None,
    baseline: str | None = None,
    trust_wrappers: bool = False,
    trust: bool = False,
    on_report: Callable[[Report, Path], None] | None = None,
) -> Report:
    """Trains the seeds of each preset in `out`, or continues them, and writes `out/report.html`.

    `seeds` is a list, or a count from `first_seed`. `vary`, as `{"dqn.n_step": [1, 3]}` or as the flag's text,
    trains every combination of its values. `slurm`, as `{"partition": "gpu"}`, submits the runs with these
    options of `sbatch`. Each run is a process of its own, with its own copy of `agent`, `env` and `callbacks`.
    A run that fails does not stop the others: the report is written and handed to `on_report`, and then
    `RunFailure` is raised, or `BadInput` if all that went wrong was the input.
    """
    show_notices()
    require_whole(1, jobs=jobs, last_episodes=last_episodes)
    seeds, out, devices = _seed_list(seeds, first_seed), Path(out).expanduser(), checked_devices(devices)
    if (out / "run.json").exists():
        raise BadInput(f"{out} is a run's own folder. Give --out a folder to hold several runs.")
    options = None if slurm is None else sbatch_options(slurm)
    flags = {"steps": steps, "env": env, "env_kwargs": env_kwargs, "workers": workers, "agent": agent}
    targets, tasks = read_presets(presets, trust), []
    for arms in read_arms(targets, listed(gin_file), listed(bindings), vary, len(seeds)):
        for arm, config in resolve_arms(arms, flags).items():
            # The target holds the gin files' contents, so editing one does not change the runs that wait.
            call = functools.partial(train, arms[arm], **flags, devices=devices, callbacks=callbacks)
            packed = pack_call(call, config)
            for seed in seeds:
                text = config.with_settings(seed=seed).text()
                tasks.append(Task(out / f"{arm}-seed{seed}", arm, seed, text, packed))
    # Seed by seed, so that every arm shows its first result, or its bad input, early.
    tasks.sort(key=lambda task: task.seed)
    waiting = [task for task in tasks if not task.is_finished()]
    local_slots = slots(min(jobs or 1, len(tasks)), devices) if options is None else []
    try:
        (out / "logs").mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BadInput(f"Cannot write in {out}: {error.strerror}.") from error
    if len(waiting) < len(tasks):
        logger.info("%d of %d runs are finished already.", len(tasks) - len(waiting), len(tasks))
    if options is None:
        run_locally(waiting, local_slots)
    else:
        run_on_slurm(waiting, out, options, jobs)

    # A folder that was refused holds some other run than the one asked for.
    folders = [task.folder for task in tasks if task.exit_code != REFUSED and task.record()]
    failure = _failure(tasks)
    if failure and not folders:
        raise failure
    report_with = functools.partial(
        Report, folders, title=title, last_episodes=last_episodes, trust_wrappers=trust_wrappers
    )
    try:
        report = report_with(labels=labels, baseline=baseline)
    except BadInput as error:
        # A mistyped label must not cost the report of a long experiment.
        report = report_with()
        failure = failure or BadInput(f"{error}\nThe runs are done, and are reported under their own labels.")
    page = report.write(out / "report.html")[0]
    if on_report:
        on_report(report, page)
    if failure:
        raise failure
    return report


def _seed_list(seeds: Any, first_seed: int) -> Sequence[int]:
    require_whole(0, first_seed=first_seed)
    if isinstance(seeds, numbers.Integral):
        require_whole(1, seeds=seeds)
        return range(first_seed, first_seed + min(int(seeds), 2**62))
    if first_seed:
        raise BadInput("Give a list of seeds or first_seed, not both.")
    given = list(seeds) if isinstance(seeds, Iterable) else []
    valid = {int(seed) for seed in given if isinstance(seed, numbers.Integral) and int(seed) >= 0}
    if not given or len(valid) < len(given):
        raise BadInput(f"seeds takes a count, or a list of different whole numbers from 0; not {seeds!r}.")
    return sorted(valid)


def _failure(tasks: Sequence[Task]) -> BadInput | RunFailure | None:
    failed = [task for task in tasks if task.exit_code]
    if not failed:
        return None
    lines = [f"{len(failed)} of {len(tasks)} runs did not finish."]
    for alike in split_by(failed, lambda task: task.cause):
        lines.append(f"{', '.join(task.folder.name for task in alike)}: {alike[0].cause}")
    if all(task.exit_code == REFUSED for task in failed):
        return BadInput("\n".join(lines))
    lines.append(f"Their logs are in {failed[0].log.parent}. The same command continues them.")
    return RunFailure("\n".join(lines))
