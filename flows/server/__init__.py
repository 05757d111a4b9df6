"""The HTTP server: a supervisor that follows the model, and workers that answer. All of it also runs on Windows."""
