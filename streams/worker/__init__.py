"""The worker. `app` has the agent; `commit` and `takeover` have the exactly-once protocol."""
