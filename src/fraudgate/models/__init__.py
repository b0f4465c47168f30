"""Loading, checking and running scikit-learn models."""
