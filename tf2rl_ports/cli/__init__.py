"""Parses arguments and calls the library."""
