"""The home folder: opening, migrating and forgetting, and what runs keep in it."""
