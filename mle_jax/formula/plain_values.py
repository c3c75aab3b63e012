"""Levels, knots and constants as strict JSON values, and back. Reading builds only data."""

import datetime
import decimal
from typing import Any

import numpy as np

from mle_jax.formula.limits import MOST_DIGITS


def write(value: Any) -> Any:
    """Raises `TypeError` for anything but data."""
    import pandas as pd

    match value:
        case np.datetime64() | datetime.datetime():
            return {"time": pd.Timestamp(value).isoformat()}
        case np.timedelta64() | datetime.timedelta():
            return {"duration": pd.Timedelta(value).isoformat()}
        case np.generic():
            return write(value.item())
        case float():
            return value if np.isfinite(value) else {"float": str(value)}
        case None | bool() | int() | str():
            return value
        case list() | range():
            return list(map(write, value))
        case tuple() | set():
            return {"set" if isinstance(value, set) else "tuple": list(map(write, value))}
        case dict():
            return {"dict": [[write(key), write(item)] for key, item in value.items()]}
        case np.ndarray() if value.dtype.kind in "biuf":
            return {"array": write(value.tolist())}
        case np.ndarray() | pd.Index():
            return write(list(value))
        case datetime.date():
            return {"date": value.isoformat()}
        case datetime.time():
            return {"clock": value.isoformat()}
        case decimal.Decimal():
            return {"decimal": str(value)}
        case bytes():
            return {"bytes": value.hex()}
        case pd.Interval():
            return {"interval": [write(value.left), write(value.right), value.closed]}
        case pd.Period():
            return {"period": [str(value), value.freqstr]}
    raise TypeError(f"A file cannot hold a {type(value).__name__}.")


def read(stored: Any) -> Any:
    import pandas as pd

    if not isinstance(stored, dict):
        return list(map(read, stored)) if isinstance(stored, list) else stored
    ((kind, content),) = stored.items()
    readers: dict[str, Any] = {
        "tuple": tuple,
        "set": set,
        "dict": dict,
        "array": _array,
        "float": float,
        "time": pd.Timestamp,
        "duration": pd.Timedelta,
        "date": datetime.date.fromisoformat,
        "clock": datetime.time.fromisoformat,
        "decimal": _decimal,
        "bytes": bytes.fromhex,
        "interval": lambda parts: pd.Interval(*parts),
        "period": lambda parts: pd.Period(*parts),
    }
    if kind in ("tuple", "set", "dict", "interval", "period"):
        is_right = isinstance(content, list)
    else:
        is_right = kind == "array" or isinstance(content, str)
    if kind not in readers or not is_right:
        raise ValueError(f"{stored!r:.60} is no level or constant")
    return readers[kind](read(content))


def _array(entries: Any) -> np.ndarray:
    # As objects first, since one long text would make every entry that long.
    if not all(type(each) in (bool, int, float) for each in np.array(entries, object).flat):
        raise ValueError("an array holds more than numbers")
    return np.array(entries)


def _decimal(text: str) -> decimal.Decimal:
    if abs((number := decimal.Decimal(text)).adjusted()) > MOST_DIGITS:
        raise ValueError(f"{text:.60} has too many digits")
    return number
