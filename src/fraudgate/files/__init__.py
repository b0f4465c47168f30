"""Files of transactions and labels, read as their users save them."""
