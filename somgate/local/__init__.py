"""A whole bus on this machine, with a Kafka of its own: what `somgate up` runs."""

CONNECTION_FILE = "connection.json"
