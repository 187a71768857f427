"""The delivery role: queues, kept snapshots and topics per workspace. Start reading at `topology`."""
