"""The widget, the drawing and the saved snapshot, all built from events."""
