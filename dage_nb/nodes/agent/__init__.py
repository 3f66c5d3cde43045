"""An agent node: its prompt, and the call to its back end."""
