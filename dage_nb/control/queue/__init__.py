"""A sub-flow that works in a copy of its own, and lands as in a merge queue."""
