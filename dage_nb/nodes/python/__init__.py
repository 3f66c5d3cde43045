"""A Python node: its thread or loop, its output, and the modules that it imports."""
