"""`status`."""

import argparse
import json

import tf2rl_ports


def add_commands(commands: argparse._SubParsersAction) -> None:
    parser = commands.add_parser("status", help="list the runs below a folder: live, killed or ended")
    parser.add_argument("folders", nargs="*", default=["runs"], metavar="DIR", help="(default: runs)")
    parser.add_argument("--json", action="store_true", help="print a JSON list, with an object for each run")
    parser.set_defaults(handler=_status)


def _status(args: argparse.Namespace) -> None:
    from tf2rl_ports.run.console import aligned, duration

    runs = tf2rl_ports.status(args.folders)
    if args.json:
        print(json.dumps([run.as_dict() for run in runs], indent=2))
        return
    if not runs:
        print(f"There are no runs in {', '.join(args.folders)}.")
        return
    rows = [("RUN", "STATUS", "PRESET", "SEED", "STEPS", "SAVED AT", "TRAINED FOR", "IDLE FOR")]
    for run in runs:
        saved = "-" if run.saved_steps is None else f"{run.saved_steps:,}"
        times = duration(run.train_seconds), duration(run.idle_seconds or 0)
        figures = (run.preset or run.port, str(run.seed), f"{run.agent_steps:,}", saved, *times)
        rows.append((str(run.path), run.status, *(("",) * 6 if run.status == "damaged" else figures)))
    print(aligned(rows))
    if any(run.status in ("killed", "interrupted", "failed") for run in runs):
        print("\nTo continue one from its last checkpoint: tf2rl-ports train RUN")
