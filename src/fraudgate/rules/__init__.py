"""The conditions of rules: parsed, and matched against batches."""
