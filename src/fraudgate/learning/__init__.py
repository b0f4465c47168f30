"""From labelled outcomes to the thresholds that lose the least money."""
