"""The HTTP side: routes, tokens, limits, and waiting for verdicts."""
