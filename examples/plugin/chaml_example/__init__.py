"""An example plug-in for chaml."""
