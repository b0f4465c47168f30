"""The whole loop on embedded services."""
