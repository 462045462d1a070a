"""Finds the modules and objects that a user names, and shows the user's part of a traceback."""
