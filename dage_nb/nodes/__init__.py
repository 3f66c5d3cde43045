"""One module or folder for each type of node, which does one attempt at its work."""
