import sys

from tf2rl_ports.cli.main import program

sys.exit(program())
