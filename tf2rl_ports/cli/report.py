"""The `report` command."""

import argparse
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tf2rl_ports.cli.arguments import count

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
    add_report_flags(parser)
    parser.set_defaults(handler=_report)


def add_report_flags(parser: argparse.ArgumentParser) -> None:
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


def report_options(args: argparse.Namespace) -> dict[str, Any]:
    names = ("title", "last_episodes", "baseline", "trust_wrappers")
    return {"labels": dict(args.label), **{name: getattr(args, name) for name in names}}


def _report(args: argparse.Namespace) -> None:
    from tf2rl_ports.report.document import Report

    report = Report(args.runs, **report_options(args))
    show_report(report, report.write(args.out)[0])


def show_report(report: "Report", page: Path) -> None:
    beside = (
        ", with figures, tables and CSV files beside it" if page.suffix.lower().startswith(".htm") else ""
    )
    print(f"{report}\n\nThe report is {page}{beside}.")
