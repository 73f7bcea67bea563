"""Who acts, where nobody gave a name."""

import getpass


def login() -> str | None:
    """The operating system's account, marked as such. None where the process has no name."""
    try:
        return f"login {getpass.getuser()}"
    except (KeyError, OSError):
        return None
