"""The commands. Each gets its arguments as keywords, and imports what it needs, so that `--help` answers at once."""

import shlex
from json import dumps
from pathlib import Path
from typing import Any

import tf2rl_ports
from tf2rl_ports.cli import arguments
from tf2rl_ports.cli.arguments import number, repeatable, switch, text, truth

command = arguments.Commands()


@command("list")
def _list() -> None:
    """List the presets and the trained policies."""
    from tf2rl_ports.run.console import aligned
    from tf2rl_ports.training.presets import PRETRAINED, all_presets, all_pretrained

    presets = [(each.name, each.kind, each.environment, each.about) for each in all_presets().values()]
    trained = [
        (PRETRAINED + each.preset, f"{each.mean_return:g}", f"{each.agent_steps:,}", each.command)
        for each in all_pretrained().values()
    ]
    print(aligned([("PRESET", "KIND", "ENVIRONMENT", "ABOUT"), *presets]), end="\n\n")
    print(aligned([("TRAINED POLICY", "RETURN", "STEPS", "MADE BY"), *trained]))


@command("show", *arguments.CONFIGURATION)
def _show(target: str, gin_file: list, bindings: list, trust: bool, config: str, **flags: Any) -> None:
    """Explain every setting, and say what a run needs and reaches."""
    from tf2rl_ports.training.configure import read_target

    chosen = read_target(target, gin_file, bindings, trust)
    resolved = chosen.config(flags, config, to_train=False)  # Which starts TensorFlow.
    from tf2rl_ports.training.show import explained

    print(explained(resolved, chosen.preset))


@command(
    "train",
    *arguments.CONFIGURATION,
    text("--out", "DIR", "the run folder (default: runs/<port>-<name>-seed<seed>)"),
    text("--devices", "N|all|cpu", "GPUs for the learner (default: 1)"),
    text("--mirror", "DIR", "keep a copy of the run here, and continue from it"),
    text("--google_colab", "True", "mirror the run to Google Drive", nargs="?", const=True, type=truth),
    switch("--discard_replay", "continue even if the replay is damaged"),
    text("--init_from", "RUN", "start from the weights of a run, or of pretrained:PRESET"),
    text("--init_checkpoint --checkpoint", "best|STEP", "which of its policies (default: the last)"),
    text("--stop_at_return", "R", "end at an evaluation that reaches R", type=float),
    number("--keep_policy_every", "keep a policy every N agent steps"),
    text("--job_name", "learner|actor", "apex: take one role in a cluster", choices=["learner", "actor"]),
    number("--task", "apex: the actor's number, from 0"),
    text("--learner", "HOST:PORT", "apex: where the learner listens"),
    text("--log_dir", "DIR", "as in the origins: the parent of the default run folder"),
    text("--prev_log", "DIR", "as in the origins: the same as --out"),
    number("--gpu_id", "as in the origins: the first GPU to use"),
)
def _train(**options: Any) -> None:
    """Train, or continue a run.

    The same command, or `train RUN`, continues the run; a larger --steps extends it.
    """
    from tf2rl_ports.parallel.streams import forgiving_streams
    from tf2rl_ports.run.console import duration

    with forgiving_streams():  # A run goes on, whether or not anyone still reads.
        if run := tf2rl_ports.train(**options):
            folder = shlex.quote(str(run.path))
            print(
                f"Finished {run.preset or run.port}: {run.agent_steps:,} agent steps and {run.updates:,} updates "
                f"in {duration(run.train_seconds)}.\n"
                f"Results are in {run.path}\n"
                f"  tf2rl-ports eval {folder}\n"
                f"  tf2rl-ports report {folder} --out report.html\n"
                f"  tensorboard --logdir {folder}"
            )


@command(
    "eval",
    *arguments.POLICY,
    number("--episodes", "episodes per task", default=10),
    number("--seed", "the seed of the episodes", default=0),
    text("--video", "FILE", "film the episodes, as .mp4 or .gif"),
    text("--picture", "FILE", "navigation: draw the paths from above"),
    switch("--json", "print one JSON object"),
    arguments.BINDINGS,
)
def _evaluate(json: bool, **options: Any) -> None:
    """Play a run's saved policy."""
    result = tf2rl_ports.evaluate(**options)
    if json:
        print(dumps({**result.as_dict(), "agent_steps": result.agent_steps}))
    else:
        print(f"{result.text()}\nThat is the policy of step {result.agent_steps:,}.")


@command("export", *arguments.POLICY, text("folder", "NAME", "a new folder, or a .tflite or .onnx file"))
def _export(**options: Any) -> None:
    """Write a run's policy as a SavedModel, or for LiteRT or ONNX."""
    folder = tf2rl_ports.export(**options)
    if folder.is_dir():
        print(f"Exported. Use it with: tf.saved_model.load({str(folder)!r}).act(observations)")
        print((folder / "README.txt").read_text(encoding="utf-8"), end="")
    else:
        print(f"Exported {folder}.")


@command(
    "import",
    text("target", "TARGET", "a preset, a .gin file or a port's name, as for train"),
    text("old_checkpoint", "OLD_CHECKPOINT", "the original's folder, or a prefix in it"),
    text("--out", "RUN", "a new run folder", required=True),
    arguments.SEED,
    *arguments.SETTINGS,
)
def _import(**options: Any) -> None:
    """Turn a checkpoint of a TF1 original into a run folder."""
    run = tf2rl_ports.import_checkpoint(**options)
    folder = shlex.quote(str(run.path))
    print(f"Imported step {run.agent_steps:,} into {run.path}")
    print(f"  tf2rl-ports eval {folder}\n  tf2rl-ports train {folder} --steps N")


@command(
    "status",
    text("folders", "DIR", "(default: runs)", nargs="*", default=["runs"]),
    switch("--json", "print a JSON list, with an object for each run"),
)
def _status(folders: list[str], json: bool) -> None:
    """List the runs below a folder: live, killed or ended."""
    from tf2rl_ports.run.console import aligned, duration

    runs = tf2rl_ports.status(folders)
    if json:
        print(dumps([run.as_dict() for run in runs], indent=2))
        return
    rows = [("RUN", "STATUS", "PRESET", "SEED", "STEPS", "SAVED AT", "TRAINED FOR", "IDLE FOR")]
    for run in runs:
        saved = "-" if run.saved_steps is None else f"{run.saved_steps:,}"
        times = duration(run.train_seconds), duration(run.idle_seconds or 0)
        figures = (run.preset or run.port, str(run.seed), f"{run.agent_steps:,}", saved, *times)
        rows.append((str(run.path), run.status, *(("",) * 6 if run.status == "damaged" else figures)))
    print(aligned(rows) if runs else f"There are no runs in {', '.join(folders)}.")
    if any(run.status in ("killed", "interrupted", "failed") for run in runs):
        print("\nTo continue one from its last checkpoint: tf2rl-ports train RUN")


@command(
    "report",
    text("runs", "RUN", "a run folder, or a folder that holds some", nargs="+"),
    text("--out", "FILE", "a .html page, or one .pdf, .svg, .png, .tex or .md file", default="report.html"),
    *arguments.REPORT,
)
def _report(runs: list[str], out: str, label: list, **options: Any) -> None:
    """Write curves and tables of runs, beside the TF1 originals and published results."""
    report = tf2rl_ports.Report(runs, labels=dict(label), **options)
    _show_report(report, report.write(Path(out))[0])


def _show_report(report: "tf2rl_ports.Report", page: Path) -> None:
    is_page = page.suffix.lower().startswith(".htm")
    beside = ", with figures, tables and CSV files beside it" if is_page else ""
    print(f"{report}\n\nThe report is {page}{beside}.")


@command(
    "reproduce",
    text("presets", "PRESET", "such as dqn/cartpole; or a .gin file", nargs="+"),
    number("--seeds", "how many seeds", default=3),
    number("--first_seed", "the lowest", default=0),
    text("--out", "DIR", "for the runs, their logs and report.html (default: runs)", default="runs"),
    repeatable("--vary", "SETTING=LIST", "train every combination of values, as in 'dqn.n_step=[1, 3]'"),
    number("--jobs", "runs at a time (default: 1; on Slurm, all)"),
    repeatable("--slurm", "KEY=VALUE", "submit a Slurm job array, with this option of sbatch", nargs="?"),
    switch("--cancel", "cancel the Slurm jobs of these presets in --out"),
    *arguments.REPORT,
    arguments.STEPS,
    text("--devices", "N|all|cpu", "GPUs of each run, dealt out among the jobs"),
    *arguments.SETTINGS,
)
def _reproduce(presets: list[str], out: str, slurm: list, cancel: bool, label: list, **options: Any) -> None:
    """Train every seed of some presets, then report.

    The same command, run again, continues. The flags from --steps on are passed to train; a binding under one
    port's name goes to that port's presets only.
    """
    from tf2rl_ports.experiments.slurm import cancel_jobs

    if cancel:
        print(f"Cancelled {cancel_jobs(presets, Path(out), options['trust'])} jobs in {out}.")
        return
    pairs = [option.partition("=") for option in slurm if option is not None]
    sbatch = {key: value if equals else True for key, equals, value in pairs} if slurm else None
    options |= {"slurm": sbatch, "labels": dict(label)}
    tf2rl_ports.reproduce(presets, out=out, on_report=_show_report, **options)
