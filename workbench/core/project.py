"""The notebooks, sweeps, example data and manual that ship with the package."""

import filecmp
import shutil
from pathlib import Path

from workbench.core.errors import WorkbenchError
from workbench.core.files import PACKAGE, atomic

# A wheel holds them inside the package, and a clone beside it.
IS_CLONE = not (PACKAGE / "shipped").is_dir()
SHIPPED = PACKAGE.parent if IS_CLONE else PACKAGE / "shipped"
TOUR = "notebooks/tour.ipynb"
_FOLDERS = ("notebooks", "reports", "data", "docs")


def shipped_path(relative: str) -> Path:
    if not (path := SHIPPED / relative).exists():
        raise WorkbenchError(f"{path} is missing. Install the package again.")
    return path


def shipped_files() -> list[Path]:
    """List the project's files by relative paths, without what using a clone leaves among them."""
    found = (file for folder in _FOLDERS for file in shipped_path(folder).rglob("*") if file.is_file())
    return sorted(
        path
        for path in (file.relative_to(SHIPPED) for file in found)
        if not any(part in ("runs", "__pycache__") or part.startswith(".") for part in path.parts)
        and path.suffix != ".html"
        and (path.suffix != ".py" or path.parts[0] == "data")
    )


def copy_project(folder: Path) -> tuple[list[Path], list[Path]]:
    """Copy the project, and overwrite nothing.

    Returns the files that were copied, and those that were there and differ.
    """
    files = shipped_files()
    for parent in sorted({parent for path in files for parent in (folder / path).parents}):
        if parent.exists() and not parent.is_dir():
            raise WorkbenchError(f"{parent} is a file, where a folder is needed. Nothing was copied.")
    copied, kept = [], []
    for path in files:
        if not (target := folder / path).exists() and not target.is_symlink():
            with atomic(target) as scratch:
                shutil.copyfile(SHIPPED / path, scratch)
            copied.append(path)
        elif not target.is_file() or not filecmp.cmp(SHIPPED / path, target, shallow=False):
            kept.append(path)
    return copied, kept


def own_project() -> Path | None:
    """Return the project that the current folder is in."""
    return next((folder for folder in (Path.cwd(), *Path.cwd().parents) if (folder / TOUR).is_file()), None)


def editable_project() -> Path:
    if (folder := own_project()) is None and not IS_CLONE:
        raise WorkbenchError(
            "There are no notebooks here. Copy them with `workbench init DIR`, and go there."
        )
    return folder or SHIPPED
