"""The other contenders. Those that judge the intake take: bootstrap servers, topic prefix, data folder."""
