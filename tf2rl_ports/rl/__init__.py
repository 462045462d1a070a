"""Losses, returns, TF1's optimizer rules, schedules, exploration, replay and layers. No gin, no files."""
