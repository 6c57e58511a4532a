"""The machine: its packages, cards, units and processes."""
