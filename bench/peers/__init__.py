"""The other contenders. Each takes: bootstrap servers, topic prefix, data folder."""
