"""How each type of node runs, and how nodes expand into children."""
