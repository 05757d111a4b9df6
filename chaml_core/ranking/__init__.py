"""Candidates, the shortlist, a city's fitted model, and metrics of rank."""
