"""Follows a change from an agent's copy into the user's files, and out of them again."""
