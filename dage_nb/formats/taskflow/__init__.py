"""taskflow's JSON, translated into the keys of a flow document."""
