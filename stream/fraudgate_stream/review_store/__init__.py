"""The review queue in Kafka: a log of cases, and the verdicts that leave it."""
