"""Reads events, places and requests from the files that users have."""
