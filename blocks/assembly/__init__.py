"""From a declaration and a source to data sets: split, read, fit and bind."""
