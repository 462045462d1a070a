import sys

from tf2rl_ports.cli.main import main

sys.exit(main())
