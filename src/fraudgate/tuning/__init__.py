"""The offline workflow: thresholds from labelled transactions, and how well they do."""
