"""The commands, and the local Kafka."""
