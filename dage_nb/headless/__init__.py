"""Runs a whole notebook in a kernel of its own, for the command and for replays."""
