"""What `check` finds out about images and their targets."""
