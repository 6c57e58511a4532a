"""The installed command."""

from gpubox.tasks.program import main

if __name__ == "__main__":
    main()
