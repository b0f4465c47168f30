"""`fraudgate serve` against model servers. docs/serve.md has the method."""
