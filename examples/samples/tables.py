"""Tables of numbers, dates and ratings."""

SETS = {}
