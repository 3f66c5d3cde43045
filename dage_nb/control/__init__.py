"""What happens around a node's own work: gates, maps, loops, branches, sub-flows and replans."""
