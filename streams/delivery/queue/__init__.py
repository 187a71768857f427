"""A consumer's queue. Pure: the log, the table and the time are given to it. Start reading at `machine`."""
