"""`python -m atdata`."""

from atdata import _forwarded

if __name__ == "__main__":
    _forwarded.module("cli", "The command line").main()
