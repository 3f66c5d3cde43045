"""dage YAML, taskflow JSON and notebooks, to and from a flow document."""
