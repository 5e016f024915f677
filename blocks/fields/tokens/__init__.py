"""What `TextBlock` and `TagBlock` are made of: tokenizers, and rows of tokens in flat arrays."""
