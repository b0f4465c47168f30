"""`fraudgate collect`: from the decisions and labels topics into the archive."""
