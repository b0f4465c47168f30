"""The policy and its parts: what turns a score into a decision."""
