"""The live policy: versioned in Redis, journalled in Kafka."""
