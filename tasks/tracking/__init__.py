"""MLflow's runs, and the store that holds them."""
