"""The process that a learner starts for an actor on its own machine. Its orders arrive on standard input."""

import json
import os
import sys

from tf2rl_ports.errors import exit_code_of
from tf2rl_ports.parallel.processes import follow_parent
from tf2rl_ports.ports.apex.cluster.roles import Address, Endpoint


def main() -> None:
    follow_parent()
    orders = json.load(sys.stdin)
    from tf2rl_ports.compute.runtime import own_the_process, start_tensorflow

    own_the_process()
    start_tensorflow()
    # Skips the interpreter's clean-up, which a step that hangs could block.
    os._exit(exit_code_of(lambda: _serve(orders)))


def _serve(orders: dict) -> int:
    from tf2rl_ports.config.resolved import Config
    from tf2rl_ports.ports.apex.cluster.actor_process import act
    from tf2rl_ports.ports.apex.cluster.client import LearnerClient, Refused

    config, index = Config.unpack(orders["config"]), int(sys.argv[1])
    client = LearnerClient(
        config, index, Endpoint(Address(*orders["address"]), orders["token"]), patient=True
    )
    try:
        with client.reporting_errors(), config.in_gin():
            act(config, index, client)
    except Refused:
        raise
    except Exception:
        # The learner shows the error.
        return 1
    return 0


if __name__ == "__main__":
    main()
