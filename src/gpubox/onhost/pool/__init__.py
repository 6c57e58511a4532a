"""Several boxes that serve one another's models, with one set of keys."""
