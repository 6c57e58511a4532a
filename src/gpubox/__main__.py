"""The installed command."""

from gpubox import quick_start


def main() -> None:
    quick_start.begin()
    from gpubox.tasks import program

    program.main()


if __name__ == "__main__":
    main()
