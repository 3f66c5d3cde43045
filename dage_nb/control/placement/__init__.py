"""Where a node works, and which files it changed."""
