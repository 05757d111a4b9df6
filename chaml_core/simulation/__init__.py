"""Simulated cities to pretrain on. Each draws its own laws, and no real row goes into any of them."""
