"""Why bubblewrap does not work on a machine, and what its administrator can do about it."""

import re
from contextlib import suppress
from pathlib import Path

_KERNEL = Path("/proc/sys")
_NO_NAMESPACE = re.compile(r"namespace|uid map|gid map|setgroups|loopback: Failed|Failed to make / slave")
_MASKED = re.compile(r"mount proc|cannot open /proc/sys|max_user_namespaces = 1")
_SETTINGS = (
    (
        "user/max_user_namespaces",
        "0",
        "User namespaces are turned off. Run: sudo sysctl -w user.max_user_namespaces=15000",
    ),
    (
        "kernel/unprivileged_userns_clone",
        "0",
        "User namespaces are turned off. Run: sudo sysctl -w kernel.unprivileged_userns_clone=1",
    ),
    (
        "kernel/apparmor_restrict_unprivileged_userns",
        "1",
        "AppArmor keeps user namespaces from bubblewrap, as it does by default from Ubuntu 24.04. Give bwrap "
        "an AppArmor profile with the rule `userns,`, or run: "
        "sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0",
    ),
)
_IN_DOCKER = (
    "In Docker, start the container with `--security-opt seccomp=unconfined --security-opt "
    "apparmor=unconfined --security-opt systempaths=unconfined`."
)


def explained(printed: str) -> str:
    """The cause and the remedy, from what bubblewrap printed and from the kernel's settings."""
    if "Unknown option" in printed:
        return "It is too old. Install version 0.8 or later."
    if _MASKED.search(printed):
        return f"Parts of /proc are masked or read-only, so a sandbox cannot have its own. {_IN_DOCKER}"
    if not _NO_NAMESPACE.search(printed):
        return "It needs Linux with user namespaces. To install it again: sudo apt-get install bubblewrap."
    for setting, off, remedy in _SETTINGS:
        with suppress(OSError):  # each kernel has only some of them
            if (_KERNEL / setting).read_text().strip() == off:
                return f"{remedy}."
    return (
        "This process may not make user namespaces, as is usual in a container or under systemd's "
        f"`RestrictNamespaces`. {_IN_DOCKER}"
    )
