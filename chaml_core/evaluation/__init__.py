"""The test protocols, their figures and their intervals."""
