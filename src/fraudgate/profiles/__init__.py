"""What is remembered about each card, merchant or device."""
