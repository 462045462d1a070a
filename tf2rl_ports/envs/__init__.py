"""Making environments, Atari stages, and saving and restoring their state. No TensorFlow."""
