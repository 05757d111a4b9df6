"""The stages of a training run. Each is cached under what it reads: its data, its part of the config, and the code."""
