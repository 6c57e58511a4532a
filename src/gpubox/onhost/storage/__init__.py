"""What gpubox has on a disk, who needs it, and deleting the rest."""
