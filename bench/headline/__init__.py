"""What users get from `somgate up`, and from the queues that they might use instead."""
