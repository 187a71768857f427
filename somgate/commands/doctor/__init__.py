"""`somgate doctor`: tries a cluster, and says what to do about each finding."""
