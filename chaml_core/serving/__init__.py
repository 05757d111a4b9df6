"""The saved model, and the way from requests to lists."""
