"""The `bitpress` command."""

import signal
import sys

from bitpress import _core
from bitpress._host import Host


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # as in the bare program
    host = Host(sys.argv[1:])
    sys.exit(_core.run(host.encoded_words(), host))


if __name__ == "__main__":
    main()
