"""What a server is made of: source, builds, environments and models."""
