"""The measures of workers and ingresses, on a bus with no delivery role."""
