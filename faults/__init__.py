"""The fault run: traffic through real Kafka and Redis, seeded faults, and an independent check."""
