"""The default recommender. No weight is tied to a place, a user or a city."""
