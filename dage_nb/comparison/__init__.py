"""What differs between two stored runs, and its two views: for a terminal and for a notebook."""
