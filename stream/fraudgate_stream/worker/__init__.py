"""`fraudgate recalibrate`: from the archive to new thresholds."""
