"""Signs people in through the newsroom's OIDC issuer. Start reading at `sessions`."""
