"""Events and files into batches, and back."""
