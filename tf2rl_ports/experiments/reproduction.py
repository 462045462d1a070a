"""From presets to a report in one call."""

import contextlib
import itertools
import logging
import math
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tf2rl_ports.config.identity import identities
from tf2rl_ports.config.text_files import read_text
from tf2rl_ports.errors import BadInput, RunFailure
from tf2rl_ports.experiments.grid import Choice, Vary, folder_name, read_axes
from tf2rl_ports.experiments.jobs import REFUSED, QueuedRun, run_jobs
from tf2rl_ports.experiments.overrides import Overrides
from tf2rl_ports.experiments.resolver import Arm, resolve_arms
from tf2rl_ports.experiments.shares import shares
from tf2rl_ports.report.document import Report
from tf2rl_ports.report.groups import Labels, split_by
from tf2rl_ports.report.run_settings import owner_of, parse_settings
from tf2rl_ports.run.console import show_notices
from tf2rl_ports.run.folder import read_record
from tf2rl_ports.training.configure import StrPath, Target, read_target
from tf2rl_ports.training.registry import PORTS

logger = logging.getLogger(__name__)

MOST_RUNS = 10_000


def reproduce(
    presets: StrPath | Sequence[StrPath],
    *,
    seeds: int = 3,
    out: StrPath = "runs",
    jobs: int = 1,
    vary: Vary = (),
    steps: int | None = None,
    env: str | None = None,
    workers: int | None = None,
    devices: int | str | None = None,
    gin_file: StrPath | Sequence[StrPath] = (),
    bindings: str | Sequence[str] = (),
    title: str | None = None,
    last_episodes: int | None = None,
    labels: Labels | None = None,
    baseline: str | None = None,
    trust_wrappers: bool = False,
    on_report: Callable[[Report, Path], None] | None = None,
) -> Report:
    """Trains seeds 0 to `seeds` - 1 of each preset in `out`, or continues them, and writes `out/report.html`.

    `vary`, as `{"dqn.n_step": [1, 3]}` or as the flag's text, does so for every combination of its values.
    A seed that fails does not stop the others: the report is written and handed to `on_report`, and then
    `RunFailure` is raised, or `BadInput` if all that went wrong was the input.
    """
    show_notices()
    _check_counts(seeds=seeds, jobs=jobs, steps=steps, workers=workers, last_episodes=last_episodes)
    if devices is not None and not re.fullmatch(r"all|cpu|[1-9]\d{0,3}", str(devices)):
        raise BadInput(f"--devices takes a number from 1, 'all' or 'cpu'; not {devices!r}.")
    if not isinstance(env, str | None):
        raise BadInput("Each run is a process of its own, so env must be a name, such as 'my_module:MyEnv'.")
    targets = _targets([os.fspath(preset) for preset in _listed(presets)])
    ports = list(dict.fromkeys(target.port for target in targets.values()))
    axes = read_axes(vary)
    count = seeds * sum(math.prod(map(len, _axes_of(target, axes))) for target in targets.values())
    if count > MOST_RUNS:
        raise BadInput(
            f"That is {count:,} runs, and the limit is {MOST_RUNS:,}. Lower --seeds, or vary less."
        )
    overrides = Overrides([Path(file) for file in _listed(gin_file)], _listed(bindings), ports)
    Overrides([], [choice.binding for axis in axes for choice in axis], ports)
    slots = shares(min(jobs, count), devices)
    out = Path(out).expanduser()
    if (out / "run.json").exists():
        raise BadInput(f"{out} is a run's own folder. Give --out a folder to hold several runs.")
    try:
        (out / "logs").mkdir(parents=True, exist_ok=True)
        own = {port: list(overrides.arguments(port, out / "logs")) for port in ports}
    except OSError as error:
        raise BadInput(f"Cannot write in {out}: {error.strerror}.") from error
    flags = {"steps": steps, "env": env, "workers": workers}
    arms = [arm for name, one in targets.items() for arm in _arms(name, one, axes, own[one.port], flags)]
    configs = _checked_grid(arms) if axes else {}

    # Seed by seed, so that every arm shows its first result, or its bad input, early.
    planned = []
    for seed, arm in itertools.product(range(seeds), arms):
        folder = out / f"{arm.name}-seed{seed}"
        planned.append(QueuedRun(folder, arm.name, arm.arguments(seed, folder, devices)))
    waiting = [run for run in planned if not (configs and _is_finished(run.folder, configs[run.arm]))]
    if len(waiting) < len(planned):
        logger.info("%d of %d runs are finished already.", len(planned) - len(waiting), len(planned))
    run_jobs(waiting, slots)

    # A folder that was refused holds some other run than the one asked for.
    folders = [
        run.folder for run in planned if run.exit_code != REFUSED and (run.folder / "run.json").exists()
    ]
    failure = _failure(planned)
    if failure and not folders:
        raise failure
    options: dict[str, Any] = {
        "title": title,
        "last_episodes": last_episodes,
        "trust_wrappers": trust_wrappers,
    }
    try:
        report = Report(folders, labels=labels, baseline=baseline, **options)
    except BadInput as error:
        # A mistyped label must not cost the report of a long experiment.
        report = Report(folders, **options)
        failure = failure or BadInput(f"{error}\nThe runs are done, and are reported under their own labels.")
    page = report.write(out / "report.html")[0]
    if on_report:
        on_report(report, page)
    if failure:
        raise failure
    return report


def _check_counts(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and count < 1:
            raise BadInput(f"--{name} must be at least 1, not {count}.")


def _listed(value: Any) -> list[Any]:
    return [value] if isinstance(value, str | os.PathLike) else list(value)


def _targets(names: Sequence[str]) -> dict[str, Target]:
    if not names:
        raise BadInput("Name at least one preset; `tf2rl-ports list` shows them.")
    targets = {name: read_target(name) for name in names}
    for name, target in targets.items():
        if target.folder:
            raise BadInput(
                f"{name} is a run. To train its settings on several seeds, give {name}/config.gin."
            )
    for rivals in split_by(targets, lambda name: (targets[name].port, targets[name].name)):
        if len(rivals) > 1:
            raise BadInput(f"{' and '.join(rivals)} would train in the same folders. Rename or drop one.")
    return targets


def _axes_of(target: Target, axes: Sequence[list[Choice]]) -> list[list[Choice]]:
    """A setting under one port's name varies for that port alone."""
    others = set(PORTS) - {target.port} if target.port in PORTS else set()
    return [axis for axis in axes if axis[0].setting.rpartition(".")[0] not in others]


def _arms(
    name: str,
    target: Target,
    axes: Sequence[list[Choice]],
    overrides: list[str],
    flags: dict[str, Any],
) -> Iterator[Arm]:
    stem = f"{re.split('[:.]', target.port)[-1]}-{target.name}"
    for choices in itertools.product(*_axes_of(target, axes)):
        varied = [*overrides, *(f"--gin_param={choice.binding}" for choice in choices)]
        yield Arm(stem + folder_name(choices, target.port), name, varied, flags)


def _checked_grid(arms: Sequence[Arm]) -> dict[str, str]:
    """Each arm's configuration, by its name. Refuses two that a report would take for seeds of one."""
    logger.info("Checking the settings of %d arms.", len(arms))
    configs = resolve_arms(arms)
    identity = {arm.name: frozenset(one.items()) for arm, one in zip(arms, identities(configs), strict=True)}
    for alike in split_by(arms, lambda arm: (arm.target, identity[arm.name])):
        if len(alike) > 1:
            raise BadInput(
                f"{alike[0].name} and {alike[1].name} would compute the same. What is varied has no bearing "
                "on the result, or is overridden by a flag. For seeds and lengths, use --seeds and --steps."
            )
    return {arm.name: config for arm, config in zip(arms, configs, strict=True)}


def _is_finished(folder: Path, config: str) -> bool:
    """Spares a large grid the seconds that each finished run would take to say so itself."""
    with contextlib.suppress(BadInput, KeyError, OSError):
        record, stored = read_record(folder), read_text(folder / "config.gin")
        return (
            record["status"] == "finished"
            and folder.name.endswith(f"-seed{record['seed']}")
            and _unseeded(stored, record["port"]) == _unseeded(config, record["port"])
            and len({frozenset(one.items()) for one in identities([stored, config])}) == 1
        )
    return False


def _unseeded(config: str, port: str) -> Mapping[str, str]:
    settings = parse_settings(config)
    return {**settings, f"{owner_of(settings, port)}.seed": ""}


def _failure(runs: Sequence[QueuedRun]) -> BadInput | RunFailure | None:
    failed = [run for run in runs if run.exit_code]
    if not failed:
        return None
    lines = [f"{len(failed)} of {len(runs)} runs did not finish."]
    for alike in split_by(failed, lambda run: run.cause):
        lines.append(f"{', '.join(run.folder.name for run in alike)}: {alike[0].cause}")
    if all(run.exit_code == REFUSED for run in failed):
        return BadInput("\n".join(lines))
    return RunFailure(
        "\n".join([*lines, f"Their logs are in {failed[0].log.parent}. The same command continues them."])
    )
