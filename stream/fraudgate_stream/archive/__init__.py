"""The outcome archive: decisions, labels and recalibration runs in Delta tables."""
