"""An agent node: its prompt, its back end, and a recording that answers in its place."""
