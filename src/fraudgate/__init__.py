"""Cost-optimal fraud thresholds."""
