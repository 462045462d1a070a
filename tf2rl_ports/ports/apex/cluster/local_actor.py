"""An actor that the learner starts as its child. The token and the configuration arrive on standard input."""

import json
import os
import sys

from tf2rl_ports.compute.runtime import own_the_process, start_tensorflow
from tf2rl_ports.errors import exit_code_of
from tf2rl_ports.parallel.processes import follow_parent

if __name__ == "__main__":
    follow_parent()
    orders = json.load(sys.stdin)
    own_the_process()
    start_tensorflow()
    from tf2rl_ports.ports.apex.actor import act_as_child

    # Skips the interpreter's clean-up, which a step that hangs could block.
    os._exit(exit_code_of(lambda: act_as_child(int(sys.argv[1]), **orders)))
