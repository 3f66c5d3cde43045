"""Nodes that repeat, or that add nodes: maps, loops, branches, sub-flows and replans."""
