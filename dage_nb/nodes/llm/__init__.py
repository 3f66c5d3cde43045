"""An llm node: one plain call to a model, with no tools."""
