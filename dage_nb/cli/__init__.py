"""The verbs, shared with the line magic, and progress in a terminal."""
