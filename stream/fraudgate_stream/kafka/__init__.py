"""Plain Kafka clients, for everything but the streaming agents."""
