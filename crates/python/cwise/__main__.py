"""The `cwise` command."""

import signal
import sys

from ._native import command


def main() -> None:
    # Python's handler would wait for the command to end.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    sys.exit(command(["cwise", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
