"""What an actor needs around it, without a network connection."""

from tf2rl_ports.ports.apex.actor import Welcome


class Learner:
    """Keeps what an actor sends, and notes by `clock` when it called."""

    def __init__(self, clock=lambda: 0, num_actors=1, agent_steps=0):
        self.welcome, self.clock = Welcome(num_actors, agent_steps, games=0), clock
        self.deliveries, self.pushed_at, self.copied_at = [], [], []

    def weights(self):
        self.copied_at.append(self.clock())

    def push(self, delivery):
        self.deliveries.append(delivery)
        self.pushed_at.append(self.clock())
