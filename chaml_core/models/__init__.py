"""The recommenders, the simple rules and the GRU encoder."""
