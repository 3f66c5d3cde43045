"""Puts a run together: the checks before it, its thread, its executor, and the handle to it."""
