"""What the tasks other than provision do."""
