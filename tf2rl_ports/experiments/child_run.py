"""One run of `reproduce`, as a process. It saves and stops if its parent is killed."""

import contextlib
import importlib
import json
import sys
from collections.abc import Callable
from typing import Any

import gin

from tf2rl_ports.compute.runtime import own_the_process, start_tensorflow
from tf2rl_ports.config.packing import pack, unpack
from tf2rl_ports.config.resolved import Config
from tf2rl_ports.errors import exit_code_of
from tf2rl_ports.parallel.processes import follow_parent
from tf2rl_ports.parallel.signals import signals_handled_by
from tf2rl_ports.user_code.objects import is_importable, name_of

# A large replay on slow storage takes minutes to save. A run that hangs ends itself much sooner.
SAVE_SECONDS = 1800.0


def pack_call(train: Callable[..., Any], config: Config) -> str:
    """The child's standard input. What a script or a notebook has registered with gin goes along."""
    modules = [name.partition(":")[0] for name in config.users_code.sources]
    own = {
        name: each
        for name, each in config.users_gin.configurables.items()
        if not is_importable(name_of(each))
    }
    return json.dumps([modules, pack((own, train), "The agent, the environment or a callback")])


def _train() -> int:
    # Until the run takes the signals over, there is nothing to save.
    with signals_handled_by(lambda number, frame: sys.exit(128 + number)):
        modules, packed = json.load(sys.stdin)
        # A function's local class arrives without its module, whose fingerprint the run records.
        for module in modules:
            start_tensorflow()
            with contextlib.suppress(ImportError):
                importlib.import_module(module)
        configurables, train = unpack(packed)
        for selector, function in configurables.items():
            gin.external_configurable(function, name=selector)
        train(seed=int(sys.argv[1]), out=sys.argv[2])
    return 0


if __name__ == "__main__":
    follow_parent(ignore_signals=False, grace_seconds=SAVE_SECONDS)
    own_the_process()
    sys.exit(exit_code_of(_train))
