"""nav_dqn. A worker's cycle is in `loop.py`, and the loss in `agents/nav_dqn.py`."""
