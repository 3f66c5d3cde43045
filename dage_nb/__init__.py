"""Graphs of AI agents, shell commands and Python, defined and watched in Jupyter."""
