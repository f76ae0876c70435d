"""From a request to finished runs: planning, one run's life, and the executors."""
