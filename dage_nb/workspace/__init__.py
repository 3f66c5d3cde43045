"""The user's folder: change sets and their store, landings, worktrees and commits."""
