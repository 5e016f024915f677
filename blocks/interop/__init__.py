"""What other frameworks expect of a loader. None of them is imported until it is used."""
