"""All that only opens older files, and turns them into today's types."""
