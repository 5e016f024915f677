"""The plans for a CSV file: of image labels, tags, words, texts, or features."""
