"""The script that a worker starts with: `python -I start.py MODE FOLDERS [FORMAT]`."""

import importlib
import os
import sys
from types import ModuleType

if __name__ == "__main__":
    folders = [folder for folder in sys.argv[2].split(os.pathsep) if folder]
    # After Python's own modules, and in the guard's order.
    own = [path for path in sys.path if path.startswith(sys.base_prefix) and not path.endswith("-packages")]
    sys.path[:] = dict.fromkeys([*own, *folders, *sys.path])
    # Under a name of its own, since importing `medagentrx` would cost more than many a model's run.
    package = sys.modules["medagentrx_worker"] = ModuleType("medagentrx_worker")
    package.__path__ = [os.path.dirname(__file__)]  # noqa: PTH120
    importlib.import_module("medagentrx_worker.serving").main(sys.argv[1], *sys.argv[3:])
