"""`somgate rehearse`: what a change would have done to the verdicts that are on record."""
