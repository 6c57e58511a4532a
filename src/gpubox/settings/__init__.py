"""From YAML and --set to frozen, typed settings."""
