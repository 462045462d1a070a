import os
import sys

from tf2rl_ports.cli.main import main

# `python -m` puts the working directory first on the path, where a stray file could replace a library.
if sys.path and sys.path[0] == os.getcwd() and not sys.flags.safe_path:
    del sys.path[0]

sys.exit(main())
