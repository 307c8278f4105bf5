"""``python -m qphead``, which is also how ``torchrun`` starts the command."""

from qphead.cli import main

if __name__ == "__main__":
    main()
