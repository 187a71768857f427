"""The commands, the Python client, the portal and the local Kafka."""
