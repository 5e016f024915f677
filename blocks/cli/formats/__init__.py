"""For each format on disk, how to tell it and the plan that loads it."""
