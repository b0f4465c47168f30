"""A baseline model, and thresholds for it, from a file of labelled transactions."""
