"""Workspaces, connections and grants, and telling who a token belongs to."""
