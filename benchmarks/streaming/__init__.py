"""fraudgate beside other Python stream processors, on one Apache Kafka broker."""
