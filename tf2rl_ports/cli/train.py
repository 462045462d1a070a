"""`train`."""

import argparse
import shlex

from tf2rl_ports.cli.arguments import add_configuration, count


def add_commands(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser(
        "train",
        help="train, or continue a run",
        description="Trains. The same command, or `train RUN`, continues the run; a larger --steps extends it.",
    )
    add_configuration(parser)
    parser.add_argument(
        "--out", metavar="DIR", help="the run folder (default: runs/<port>-<name>-seed<seed>)"
    )
    parser.add_argument("--devices", metavar="N|all|cpu", help="GPUs for the learner (default: 1)")
    parser.add_argument("--mirror", metavar="DIR", help="keep a copy of the run here, and continue from it")
    parser.add_argument(
        "--google_colab",
        nargs="?",
        const=True,
        default=False,
        type=truth,
        help="mirror the run to Google Drive",
    )
    parser.add_argument(
        "--discard_replay", action="store_true", help="continue even if the replay is damaged"
    )
    reuse = parser.add_argument_group("reusing what was learnt")
    reuse.add_argument(
        "--init_from", metavar="RUN", help="start from the weights of a run, or of pretrained:PRESET"
    )
    reuse.add_argument(
        "--init_checkpoint",
        "--checkpoint",
        metavar="best|STEP",
        help="which of its policies (default: the last)",
    )
    reuse.add_argument(
        "--stop_at_return", type=float, metavar="R", help="end at an evaluation that reaches R"
    )
    reuse.add_argument(
        "--keep_policy_every", type=count, metavar="N", help="keep a policy every N agent steps"
    )
    roles = parser.add_argument_group("one role of an Ape-X cluster")
    roles.add_argument("--job_name", choices=["learner", "actor"])
    roles.add_argument("--task", type=count, metavar="K", help="the actor's number, from 0")
    roles.add_argument("--learner", metavar="HOST:PORT", help="where the learner listens")
    origins = parser.add_argument_group("the origins' flags")
    origins.add_argument("--log_dir", metavar="DIR", help="the parent of the default run folder")
    origins.add_argument("--prev_log", metavar="DIR", help="the same as --out")
    origins.add_argument("--gpu_id", type=count, metavar="K", help="the first GPU to use")
    parser.set_defaults(handler=_train)


def truth(text: str) -> bool:
    """The origin's flag takes a value."""
    if text.lower() not in ("true", "false", "1", "0"):
        raise ValueError(text)
    return text.lower() in ("true", "1")


def _train(args: argparse.Namespace) -> None:
    from tf2rl_ports.parallel.streams import forgiving_streams
    from tf2rl_ports.run.console import duration
    from tf2rl_ports.training.launch import train

    with forgiving_streams():
        run = train(**{name: value for name, value in vars(args).items() if name != "handler"})
    if run is None:
        return
    folder = shlex.quote(str(run.path))
    summary = (
        f"Finished {run.preset or run.port}: {run.agent_steps:,} agent steps and {run.updates:,} updates "
        f"in {duration(run.train_seconds)}.\n"
        f"Results are in {run.path}\n"
        f"  tf2rl-ports eval {folder}\n"
        f"  tf2rl-ports report {folder} --out report.html\n"
        f"  tensorboard --logdir {folder}"
    )
    with forgiving_streams():  # The run is finished, whether or not anyone still reads.
        print(summary)
