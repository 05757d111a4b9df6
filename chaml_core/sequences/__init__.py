"""Context-aware GRUs (Mizrachi and Levin 2019): a sequence of items and its features predict a label."""
