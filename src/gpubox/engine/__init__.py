"""What a recipe says of its engine, the release that this makes, and how a host differs from it."""
