import tomllib
from importlib.metadata import requires
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name


def test_neither_the_core_nor_the_dev_group_pulls_in_torch():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text(encoding="utf-8"))
    waiting = [
        (line, "") for line in project["project"]["dependencies"] + project["dependency-groups"]["dev"]
    ]
    seen = set()
    while waiting:
        line, extra = waiting.pop()
        needed = Requirement(line)
        if needed.marker and not needed.marker.evaluate({"extra": extra}):
            continue
        name = canonicalize_name(needed.name)
        assert name not in ("torch", "mcgrad")
        for each in {"", *needed.extras}:
            if (name, each) not in seen:
                seen.add((name, each))
                waiting += [(further, each) for further in requires(name) or ()]
    assert ("threadpoolctl", "") in seen  # reached only through another package
