"""The installed command."""

import gc

gc.set_threshold(100_000)  # a command is short, and most of its objects, those of its imports too, last to its end

from gpubox.tasks.program import main  # noqa: E402

__all__ = ["main"]

if __name__ == "__main__":
    main()
