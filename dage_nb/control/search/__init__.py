"""Making a number better: a search by an agent, a search for a prompt, and picking a branch."""
