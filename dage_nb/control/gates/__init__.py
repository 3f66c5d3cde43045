"""What a gate does beyond its check: scoring, repair, rework and the commit."""
