"""Deletes what is past a home's limits."""
