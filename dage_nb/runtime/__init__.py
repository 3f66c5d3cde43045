"""What every node is given: its job, the run's context, its references and its output."""
