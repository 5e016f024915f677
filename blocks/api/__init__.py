"""What a kind of data implements, whether it is built in or a user's."""
