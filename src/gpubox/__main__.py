"""The installed command."""

import gc


def main() -> None:
    gc.set_threshold(200_000)  # importing makes many objects and no garbage
    from gpubox.tasks import program

    program.main()


if __name__ == "__main__":
    main()
