"""Whether the variables that a flow reads are those that Restart and Run All would give it."""
