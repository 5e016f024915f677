"""From a declaration and a source to fitted encoders and data sets; and their saved form."""
