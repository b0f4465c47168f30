"""The feedback loop replayed on history."""
