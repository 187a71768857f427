"""Exactly-once for any Faust agent. It knows nothing of SOM. `app.py` is what a topology uses."""
