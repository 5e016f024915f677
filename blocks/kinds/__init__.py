"""The built-in kinds of data. Each folder has all there is to one of them."""
