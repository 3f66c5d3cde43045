"""Has the operating system keep a process, and all that it starts, to certain files."""
