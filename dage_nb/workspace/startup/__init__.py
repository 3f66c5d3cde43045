"""Put on the PYTHONPATH of what runs in a worktree, so it holds nothing but `sitecustomize`."""
