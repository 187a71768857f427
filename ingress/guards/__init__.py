"""What keeps floods, strangers and oversized input away from the routes."""
