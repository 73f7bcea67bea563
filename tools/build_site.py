"""Build the manual as a site, in site/: `python -m tools.build_site`. A broken link or anchor fails it.

The pages' links are written for a git host. So the site is built from a copy, in which the README is the
first page and each file that a page links to outside docs/ lies beside the pages.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
STAGED = ROOT / "build" / "docs"


def stage() -> list[str]:
    """Make the copy. Returns the linked files that do not exist."""
    shutil.rmtree(STAGED, ignore_errors=True)
    shutil.copytree(ROOT / "docs", STAGED)
    shutil.copy(ROOT / "tools" / "site.css", STAGED)
    missing = []
    for page in sorted(STAGED.rglob("*.md")):
        text = page.read_text(encoding="utf-8")
        to_top = "../" * (len(page.relative_to(STAGED).parts) - 1)
        for path in re.findall(rf"\]\({re.escape(to_top)}\.\./([^)#]+)\)", text):
            if (ROOT / path).exists():
                _write(STAGED / _copy_of(path), _text_of(ROOT / path))
                text = text.replace(f"]({to_top}../{path})", f"]({to_top}{_copy_of(path)})")
            else:
                missing.append(f"docs/{page.relative_to(STAGED)} links to {path}, which does not exist.")
        _write(page, text)
    for name, page in {"README.md": "index.md", "CHANGELOG.md": "CHANGELOG.md"}.items():
        _write(STAGED / page, _text_of(ROOT / name).replace("](docs/", "]("))
    return missing


def _copy_of(path: str) -> str:
    return f"source/{path.rstrip('/')}.txt"  # a browser shows .txt, and would download the rest


def _text_of(source: Path) -> str:
    if source.is_file():
        return source.read_text(encoding="utf-8")
    files = sorted(each for each in source.rglob("*") if each.suffix in (".py", ".toml", ".yaml"))
    return "\n".join(f"# ---- {each.relative_to(ROOT)} ----\n\n{_text_of(each)}" for each in files)


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    if missing := stage():
        sys.exit("\n".join(missing))
    command = [sys.executable, "-m", "zensical", "build", "--strict", "--clean"]
    sys.exit(subprocess.run(command, cwd=ROOT).returncode)
