"""One block for each kind of column."""
