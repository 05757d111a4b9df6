"""The config, the stages and their order, and the promotion gate."""
