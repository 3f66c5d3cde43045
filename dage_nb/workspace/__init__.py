"""The user's folder: snapshots, worktrees, merges and commits."""
