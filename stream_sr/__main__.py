"""Where the `stream-sr` command starts."""

import sys


def main() -> None:
    try:
        from stream_sr import cli  # Here, so that Ctrl-C while it loads is quiet too.

        cli.main()
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
