"""`python -m trance_lib` is the `trance` command, for an environment that is not activated."""

from .cli import main

if __name__ == "__main__":
    raise SystemExit(main())
