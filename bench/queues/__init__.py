"""The measures of the delivery role."""
