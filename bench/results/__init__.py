"""The targets, and what is made of the measured figures."""
