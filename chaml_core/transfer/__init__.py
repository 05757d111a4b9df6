"""How base cities become starting weights, and how those adapt to a city."""
