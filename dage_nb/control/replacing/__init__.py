"""Takes back what agents left in earlier runs, where new work is to stand in its place."""
