"""Whether a stored result still holds."""
