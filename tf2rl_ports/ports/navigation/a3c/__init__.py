"""nav_a3c. A worker's cycle is in `loop.py`, and the loss in `agents/nav_a3c.py`."""
