"""Cities, histories, samples and the simulator."""
