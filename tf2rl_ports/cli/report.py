"""The `report` and `reproduce` commands."""

import argparse
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tf2rl_ports.cli.arguments import add_bindings, count

if TYPE_CHECKING:
    from tf2rl_ports.report.document import Report


def add_commands(commands: argparse._SubParsersAction) -> None:
    summary = "curves and tables of runs, beside the TF1 originals and published results"
    parser = commands.add_parser("report", help=summary, description=f"Writes {summary}.")
    parser.add_argument("runs", nargs="+", metavar="RUN", help="a run folder, or a folder that holds some")
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("report.html"),
        metavar="FILE",
        help="a .html page, with figures, tables and CSV files beside it; or one .pdf, .svg, .png, .tex or .md "
        "file (default: %(default)s)",
    )
    _add_report_flags(parser)
    parser.set_defaults(handler=_report)

    parser = commands.add_parser(
        "reproduce",
        help="train every seed of some presets, then report",
        description="Trains every seed of some presets, then reports. The same command, run again, "
        "continues. The flags from --steps on are passed to train; a binding under one port's name goes to "
        "that port's presets only.",
    )
    parser.add_argument("presets", nargs="+", metavar="PRESET", help="such as dqn/cartpole; or a .gin file")
    parser.add_argument("--seeds", type=count, default=3, metavar="N", help="seeds 0 to N-1 (default: 3)")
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
    parser.add_argument("--jobs", type=count, default=1, metavar="N", help="runs at a time (default: 1)")
    _add_report_flags(parser)
    parser.add_argument("--steps", type=count, metavar="N", help="agent steps of each run")
    parser.add_argument("--env", metavar="ID", help="another environment")
    parser.add_argument("--workers", type=count, metavar="N", help="threads, environments or actors")
    parser.add_argument("--devices", metavar="N|all|cpu", help="GPUs of each run, dealt out among the jobs")
    parser.add_argument(
        "--gin_file", action="append", default=[], metavar="FILE", help="a gin file to apply (repeatable)"
    )
    add_bindings(parser)
    parser.set_defaults(handler=_reproduce)


def _add_report_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--title", help="the page's heading")
    parser.add_argument(
        "--last_episodes",
        type=count,
        metavar="N",
        help="score each seed by its last N training episodes (default: those of the last tenth of the run)",
    )
    parser.add_argument(
        "--label",
        type=_label,
        action="append",
        default=[],
        metavar="NAME=TEXT",
        help="rename the runs that NAME picks: their label, their preset or a folder (repeatable)",
    )
    parser.add_argument("--baseline", metavar="LABEL", help="test the other arms against this one only")
    parser.add_argument(
        "--trust_wrappers",
        action="store_true",
        help="compare runs whatever their wrappers: none changes the game",
    )


def _label(text: str) -> tuple[str, str]:
    # The labels of variants have equals signs of their own, inside their closing brackets.
    if not (found := re.fullmatch(r"([^=]+ \(.*?\)|[^=]+)=(.+)", text)):
        raise argparse.ArgumentTypeError(f"write NAME=TEXT, as in runs/old=Baseline; not {text!r}")
    return found[1].strip(), found[2].strip()


def _report_options(args: argparse.Namespace) -> dict[str, Any]:
    names = ("title", "last_episodes", "baseline", "trust_wrappers")
    return {"labels": dict(args.label), **{name: getattr(args, name) for name in names}}


def _report(args: argparse.Namespace) -> None:
    from tf2rl_ports.report.document import Report

    report = Report(args.runs, **_report_options(args))
    _show(report, report.write(args.out)[0])


def _reproduce(args: argparse.Namespace) -> None:
    from tf2rl_ports.experiments.reproduction import reproduce

    reproduce(
        args.presets,
        seeds=args.seeds,
        out=args.out,
        jobs=args.jobs,
        vary=args.vary,
        steps=args.steps,
        env=args.env,
        workers=args.workers,
        devices=args.devices,
        gin_file=args.gin_file,
        bindings=args.bindings,
        on_report=_show,
        **_report_options(args),
    )


def _show(report: "Report", page: Path) -> None:
    beside = ", with figures, tables and CSV files beside it" * page.suffix.lower().startswith(".htm")
    print(f"{report}\n\nThe report is {page}{beside}.")
