"""Gives each record of the intake its one outcome. `judge.py` is what the topology calls."""
