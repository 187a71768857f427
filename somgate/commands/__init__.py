"""The subcommands of `somgate`, and what they share."""
