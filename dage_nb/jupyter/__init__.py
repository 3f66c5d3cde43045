"""Magics, completion, and the kernel's loop and output routing."""
