"""What each library does for each job. A module is imported only in its own side's process.

Its functions return one epoch's batches, as something that can be iterated again and again.
"""
