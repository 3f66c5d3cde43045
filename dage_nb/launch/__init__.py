"""From a document to a run: the checks before it, its thread, and the handle to it."""
