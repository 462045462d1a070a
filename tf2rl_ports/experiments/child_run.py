"""One run of `reproduce`, as a process. It saves and stops if its parent is killed."""

import contextlib
import importlib
import sys

from tf2rl_ports.compute.runtime import own_the_process
from tf2rl_ports.config.packing import unpack
from tf2rl_ports.errors import exit_code_of
from tf2rl_ports.parallel.processes import follow_parent
from tf2rl_ports.parallel.signals import signals_handled_by

# A large replay on slow storage takes minutes to save. A run that hangs ends itself much sooner.
SAVE_SECONDS = 1800.0


def _train() -> int:
    # Until the run takes the signals over, there is nothing to save.
    with signals_handled_by(lambda number, frame: sys.exit(128 + number)):
        modules, train = unpack(sys.stdin.read())
        # A function's local class arrives without its module, whose fingerprint the run records.
        for module in modules:
            with contextlib.suppress(ImportError):
                importlib.import_module(module)
        train(seed=int(sys.argv[1]), out=sys.argv[2])
    return 0


if __name__ == "__main__":
    follow_parent(ignore_signals=False, grace_seconds=SAVE_SECONDS)
    own_the_process()
    sys.exit(exit_code_of(_train))
