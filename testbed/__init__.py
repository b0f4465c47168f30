"""Real services and processes on loopback, for tests, benchmarks and fault runs."""
