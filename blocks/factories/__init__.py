"""Short ways to the common declarations."""
