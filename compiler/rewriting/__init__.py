"""What the passes that rewrite collectives share."""
