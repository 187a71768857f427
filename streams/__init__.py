"""The worker, and everything that somgate keeps on Kafka."""
