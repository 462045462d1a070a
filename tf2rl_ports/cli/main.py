"""The `tf2rl-ports` command."""

import argparse
import signal
import sys
from collections.abc import Callable, Sequence

import tf2rl_ports
from tf2rl_ports.cli import commands, scene
from tf2rl_ports.cli.arguments import one_flag_per_binding
from tf2rl_ports.compute.runtime import own_the_process
from tf2rl_ports.errors import exit_code_of
from tf2rl_ports.parallel.stopping import signals_handled_by
from tf2rl_ports.parallel.streams import reopen_closed_streams, settle_streams


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tf2rl-ports",
        description=tf2rl_ports.__doc__,
        epilog="Start with: tf2rl-ports train dqn/cartpole_corrected",
    )
    parser.add_argument("--version", action="version", version=tf2rl_ports.__version__)
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    commands.command.add_to(subparsers)
    of_scenes = subparsers.add_parser("scene", help="make, check or add features to navigation scene files")
    scene.action.add_to(of_scenes.add_subparsers(metavar="ACTION", required=True))
    return parser


def program() -> int:
    """`main` as a whole process, in which Ctrl+C shows no traceback even in a finalizer or at exit."""
    show_unraisable = sys.unraisablehook

    def show_unless_interrupt(unraisable: "sys.UnraisableHookArgs") -> None:
        if not issubclass(unraisable.exc_type, KeyboardInterrupt):
            show_unraisable(unraisable)

    sys.unraisablehook = show_unless_interrupt
    reopen_closed_streams()
    own_the_process()
    try:
        return exit_code_of(main)
    finally:
        settle_streams()
        if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
            signal.signal(signal.SIGINT, signal.SIG_DFL)


def main(argv: Sequence[str] | None = None) -> int:
    args = build_parser().parse_args(one_flag_per_binding(sys.argv[1:] if argv is None else argv))
    # Until a run takes the signal over, there is nothing to save.
    with signals_handled_by(lambda number, frame: sys.exit(128 + number), but=[signal.SIGINT]):
        return exit_code_of(lambda: _handle(**vars(args)))


def _handle(handler: Callable[..., None], **options: object) -> int:
    from tf2rl_ports.run.console import show_notices

    show_notices()
    try:
        handler(**options)
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader, such as `head`, has seen enough.
        return 128 + getattr(signal, "SIGPIPE", 13)
    return 0
