"""The `reproduce` command."""

import argparse
from pathlib import Path

from tf2rl_ports.cli.arguments import add_bindings, add_trust, count
from tf2rl_ports.cli.report import add_report_flags, report_options, show_report


def add_commands(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser(
        "reproduce",
        help="train every seed of some presets, then report",
        description="Trains every seed of some presets, then reports. The same command, run again, "
        "continues. The flags from --steps on are passed to train; a binding under one port's name goes to "
        "that port's presets only.",
    )
    parser.add_argument("presets", nargs="+", metavar="PRESET", help="such as dqn/cartpole; or a .gin file")
    parser.add_argument("--seeds", type=count, default=3, metavar="N", help="how many seeds (default: 3)")
    parser.add_argument("--first_seed", type=count, default=0, metavar="K", help="the lowest (default: 0)")
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("runs"),
        metavar="DIR",
        help="for the runs, their logs and report.html (default: %(default)s)",
    )
    parser.add_argument(
        "--vary",
        action="append",
        default=[],
        metavar="SETTING=LIST",
        help="train every combination of these values, as in 'dqn.n_step=[1, 3]' (repeatable)",
    )
    parser.add_argument("--jobs", type=count, metavar="N", help="runs at a time (default: 1; on Slurm, all)")
    parser.add_argument(
        "--slurm",
        action="append",
        nargs="?",
        metavar="KEY=VALUE",
        help="submit the runs as a Slurm job array, with this option of sbatch (repeatable)",
    )
    parser.add_argument(
        "--cancel", action="store_true", help="cancel the Slurm jobs of these presets in --out"
    )
    add_report_flags(parser)
    parser.add_argument("--steps", type=count, metavar="N", help="agent steps of each run")
    parser.add_argument("--env", metavar="ID", help="another environment")
    parser.add_argument("--workers", type=count, metavar="N", help="threads, environments or actors")
    parser.add_argument("--devices", metavar="N|all|cpu", help="GPUs of each run, dealt out among the jobs")
    parser.add_argument(
        "--gin_file", action="append", default=[], metavar="FILE", help="a gin file to apply (repeatable)"
    )
    add_bindings(parser)
    add_trust(parser)
    parser.set_defaults(handler=_reproduce)


def _reproduce(args: argparse.Namespace) -> None:
    from tf2rl_ports.experiments.arms import read_presets
    from tf2rl_ports.experiments.reproduction import reproduce
    from tf2rl_ports.experiments.slurm import cancel

    if args.cancel:
        print(f"Cancelled {cancel(args.out, read_presets(args.presets, args.trust))} jobs in {args.out}.")
        return
    options = [text.partition("=") for text in args.slurm or () if text is not None]
    reproduce(
        args.presets,
        seeds=args.seeds,
        first_seed=args.first_seed,
        out=args.out,
        jobs=args.jobs,
        slurm={key: value if equals else True for key, equals, value in options} if args.slurm else None,
        vary=args.vary,
        steps=args.steps,
        env=args.env,
        workers=args.workers,
        devices=args.devices,
        gin_file=args.gin_file,
        bindings=args.bindings,
        trust=args.trust,
        on_report=show_report,
        **report_options(args),
    )
