"""The model: nodes, graph, references, conditions and validation. No I/O."""
