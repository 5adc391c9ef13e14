"""`python -m atdata`."""

from atdata._cli import main

if __name__ == "__main__":
    main()
