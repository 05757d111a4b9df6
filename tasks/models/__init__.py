"""Registered versions: logging, opening, promoting and rolling back."""
