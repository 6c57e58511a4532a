"""Getting bytes over a bad network."""
