"""The bubblewrap command that shows a worker its libraries and nothing else."""

import os
import shutil
import subprocess
import sys
from collections.abc import Collection, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import TypeAlias

from medagentrx.errors import InputError
from medagentrx.models import installation, limits
from medagentrx.models.child import Child
from medagentrx.models.sandbox_faults import explained

Hidden: TypeAlias = Collection[str | os.PathLike[str]]

_OR_ONNX = "An ONNX model runs without it."
_ISOLATION = (
    # Each namespace by name, since --unshare-all goes on without one that it cannot have.
    *("--unshare-user", "--unshare-pid", "--unshare-net", "--unshare-ipc", "--unshare-uts"),
    *("--unshare-cgroup-try", "--disable-userns", "--cap-drop", "ALL", "--uid", "65534", "--gid", "65534"),
    *("--hostname", "sandbox", "--new-session", "--die-with-parent", "--clearenv"),
)
_PROGRAMS = ("bin", "sbin", "lib", "lib32", "lib64", "libexec", "share")
_SETTINGS = ("ld.so.cache", "alternatives", "R", "java*")
_CODE = "/opt/medagentrx-code"


def require_sandbox() -> str:
    """The path of a bubblewrap that works here. Raises `InputError` if there is none."""
    program = shutil.which("bwrap")
    if program is None:
        raise InputError(
            "This runs only in a sandbox, and bubblewrap is not installed. It needs Linux. On Debian or "
            f"Ubuntu: sudo apt-get install bubblewrap. {_OR_ONNX}"
        )
    _try_out(program)
    return program


@cache
def _try_out(program: str) -> None:
    """So that a fault of the machine is never taken for the model's. Only a success is remembered."""
    command = [program, *_options((), limits.SCRATCH_BYTES, {}), sys.executable, "-I", "-S", "-c", ""]
    try:
        tried = subprocess.run(command, env={}, stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
        cause = tried.stderr.decode(errors="replace").strip() or f"exit status {tried.returncode}"
        if tried.returncode == 0:
            return
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = type(error).__name__
    raise InputError(
        f"This runs only in a sandbox, and bubblewrap does not work here ({cause:.300}). "
        f"{explained(cause)} {_OR_ONNX}"
    )


def start(hidden: Hidden, model_bytes: int = 0) -> Child:
    """A new worker in a new sandbox. It ends with the guard, if not before."""
    return Child(command(hidden, "sandboxed", limits.SCRATCH_BYTES + model_bytes, {}), {})


def command(hidden: Hidden, mode: str, scratch: int, settings: Mapping[str, str]) -> list[str]:
    """What starts a worker in a new sandbox. With no `scratch` bytes, it has nowhere to write."""
    script = f"{_CODE}/medagentrx/models/worker/{installation.START.name}"
    options = _options(hidden, scratch, settings)
    return [require_sandbox(), *options, *installation.worker_command(script, mode, _CODE)]


def works() -> bool:
    """Whether this machine can make a sandbox."""
    try:
        return bool(require_sandbox())
    except InputError:
        return False


def _options(hidden: Hidden, scratch: int, settings: Mapping[str, str]) -> list[str]:
    environment = {
        "PATH": f"{Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin",
        "HOME": "/tmp",
        "USER": "nobody",
        "LANG": "C.UTF-8",
        **installation.ENVIRONMENT,
        **settings,
    }
    shown = _shown()
    masks = dict(_masks(shown, hidden))
    options = [*_ISOLATION, "--proc", "/proc", "--dev", "/dev"]
    # The only places to write are in memory and of a fixed size, so no patient's row reaches a disk.
    if scratch:
        options += ["--size", str(scratch), "--tmpfs", "/tmp", "--chdir", "/tmp"]
        options += ["--size", str(limits.SCRATCH_BYTES), "--tmpfs", "/dev/shm"]
    # From the root down: a hidden folder may lie in a shown one, and hold a shown one in turn.
    for path in sorted({*shown, *masks}):
        if path not in masks:
            options += ["--ro-bind", str(shown[path]), str(path)]
        else:
            options += ["--tmpfs", str(path)] if masks[path] else ["--ro-bind", os.devnull, str(path)]
    for link in installation.interpreter_links():
        if not any(map(link.is_relative_to, shown)):
            options += ["--symlink", os.path.realpath(link), str(link)]
    for folder in (*(str(path) for path, is_folder in masks.items() if is_folder), "/dev", "/"):
        options += ["--remount-ro", folder]
    for name, value in environment.items():
        options += ["--setenv", name, value]
    return options


def _shown() -> dict[Path, Path]:
    """What the sandbox sees, by its place there."""
    system = [Path(root, name) for root in ("/", "/usr", "/usr/local") for name in _PROGRAMS]
    settings = [path for pattern in _SETTINGS for path in Path("/etc").glob(pattern)]
    shown: dict[Path, Path] = {}
    for path in (*system, *settings, *installation.python_parts()):
        if path.exists():
            # Inside what is shown already, a link is there to be followed, and cannot be mounted on.
            shown[path.resolve() if any(each in shown for each in path.parents) else path] = path.resolve()
    # The packages alone, not the checkout that they may lie in.
    for name in installation.OWN_PACKAGES:
        shown[Path(_CODE, name)] = Path(sys.modules[name].__path__[0]).resolve()
    return shown


def _masks(shown: dict[Path, Path], hidden: Hidden) -> Iterator[tuple[Path, bool]]:
    """Each place where something hidden would show, and whether it is a folder."""
    home = Path(os.path.realpath(os.path.expanduser("~")))  # noqa: PTH111 (pathlib raises without a home)
    # One path as text is a collection too, of letters, and would hide nothing.
    secrets = {Path(os.path.realpath(each)) for each in ([hidden] if isinstance(hidden, str) else hidden)}
    if needed := secrets & set(shown.values()):
        raise InputError(
            f"{min(needed)} must stay hidden from models, but holds programs that they need. "
            "Keep the study in a folder of its own."
        )
    for secret in (*secrets, home):
        for place, real in shown.items():
            if real in secret.parents and secret.exists():
                yield place / secret.relative_to(real), secret.is_dir()
