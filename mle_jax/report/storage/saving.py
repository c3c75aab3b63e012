"""Saved fits: versioned JSON files that are replaced whole or not at all."""

import json
import os
import shutil
import uuid
from pathlib import Path
from typing import Any

from mle_jax.released import FORMAT, check_format
from mle_jax.report.storage.codec import MALFORMED
from mle_jax.report.storage.estimates import ESTIMATE
from mle_jax.results import Estimate, InputError

_KIND_OF_FILE = "mle_jax.fit"


def save(estimate: Estimate, path: str | os.PathLike[str]) -> None:
    """Write a fit as JSON, with every float exact. Neither the data nor any code is saved.

    Args:
        estimate: The fit.
        path: The file to write. If the save fails, a file that was there is left whole.
    """
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise InputError(f"There is no folder {target.parent} to save in. Create it first.")
    if target.exists() and not target.is_file():
        raise InputError(f"{target} is not a regular file. Give a name such as 'fit.json'.")
    document = {"format": _KIND_OF_FILE, "version": FORMAT, **ESTIMATE.write(estimate)}
    lines = [f'  "{key}": {json.dumps(value, allow_nan=False)}' for key, value in document.items()]
    _replace(target, "{\n" + ",\n".join(lines) + "\n}\n")


def _replace(target: Path, text: str) -> None:
    """Write a file whole or not at all, by renaming a complete draft."""
    # `tempfile` would make a file that only its owner can read.
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("x", encoding="ascii") as file:
            if target.exists():
                shutil.copymode(target, draft)
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def load(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Read what `save` wrote. Nothing in the file is run or imported.

    Args:
        path: The file.

    Returns:
        The fields of an `Estimate`. Named tuples and other custom nodes have become dicts.

    Raises:
        InputError: The file is cut short, damaged, of another kind, or in a newer format.
    """
    try:
        document = json.loads(Path(path).expanduser().read_bytes())
    except MALFORMED as error:
        raise InputError(
            f"{path} is not complete JSON ({error}). It was cut short, or is not a saved fit."
        ) from None
    match document:
        case {"format": name, "version": int(version)} if name == _KIND_OF_FILE and version >= 1:
            check_format(path, version)
        case _:
            raise InputError(f"{path} is JSON, but not a fit that fit.save() wrote.")
    try:
        return ESTIMATE.read(document)
    except MALFORMED as error:
        raise InputError(f"{path} is damaged ({error}). Save the fit again.") from None
