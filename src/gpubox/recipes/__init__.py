"""gpubox's own recipes, a folder each. A recipe is its settings and an ordered list of steps."""
