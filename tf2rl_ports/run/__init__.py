"""Configuration, the run folder, checkpoints, metrics, progress and stopping."""
