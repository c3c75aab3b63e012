"""Labels and constants of any plain type as strict JSON values, and back.

A value that JSON lacks becomes an object whose one key names its type. Reading builds only data.
"""

import datetime
import decimal
import math
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from mle_jax.report.storage.codec import FLOAT, Codec, expect

_LARGEST_EXPONENT = 1_000  # of a decimal, in powers of 10: arithmetic on larger ones is slow


def _write(value: Any) -> Any:
    """Raise `TypeError` for anything but data."""
    import pandas as pd

    match value:
        case np.datetime64() | datetime.datetime():
            return {"time": pd.Timestamp(value).isoformat()}
        case np.timedelta64() | datetime.timedelta():
            return {"duration": pd.Timedelta(value).isoformat()}
        case np.generic():
            return _write(value.item())
        case float():
            return value if math.isfinite(value) else {"float": str(value)}
        case None | bool() | int() | str():
            return value
        case list() | range():
            return list(map(_write, value))
        case tuple() | set():
            return {"set" if isinstance(value, set) else "tuple": list(map(_write, value))}
        case dict():
            return {"dict": [[_write(key), _write(item)] for key, item in value.items()]}
        case np.ndarray() if value.dtype.kind in "biuf":
            return {"array": _write(value.tolist())}
        case np.ndarray() | pd.Index():
            return _write(list(value))
        case datetime.date():
            return {"date": value.isoformat()}
        case datetime.time():
            return {"clock": value.isoformat()}
        case decimal.Decimal():
            return {"decimal": str(value)}
        case bytes():
            return {"bytes": value.hex()}
        case pd.Interval():
            return {"interval": [_write(value.left), _write(value.right), value.closed]}
        case pd.Period():
            return {"period": [str(value), value.freqstr]}
    raise TypeError(f"A file cannot hold a {type(value).__name__}.")


def _read(stored: Any) -> Any:
    if not isinstance(stored, dict):
        return list(map(_read, stored)) if isinstance(stored, list) else stored
    import pandas as pd

    # Each key that names a type has the JSON type of its content, and what builds the value.
    readers: dict[str, tuple[type, Callable[[Any], object]]] = {
        "tuple": (list, tuple),
        "set": (list, set),
        "dict": (list, dict),
        "array": (object, _array),
        "float": (str, float),
        "time": (str, pd.Timestamp),
        "duration": (str, pd.Timedelta),
        "date": (str, datetime.date.fromisoformat),
        "clock": (str, datetime.time.fromisoformat),
        "decimal": (str, _decimal),
        "bytes": (str, bytes.fromhex),
        "interval": (list, lambda parts: pd.Interval(*parts)),
        "period": (list, lambda parts: pd.Period(*parts)),
    }
    ((kind, content),) = stored.items()
    expect(kind in readers and isinstance(content, readers[kind][0]), "a level or constant", stored)
    return readers[kind][1](_read(content))


def _array(entries: Any) -> np.ndarray:
    # Check the entries as objects first, since one long text would make every entry that long.
    types = {type(entry) for entry in np.array(entries, object).flat}
    return np.array(expect(types <= {bool, int, float}, "an array of numbers", entries))


def _decimal(text: str) -> decimal.Decimal:
    number = decimal.Decimal(text)
    return expect(abs(number.adjusted()) <= _LARGEST_EXPONENT, "fewer digits", number)


def _write_key(key: Hashable) -> Any:
    match key:
        case float() | np.floating():
            return {"float": FLOAT.write(key)}
        case tuple():
            return {"tuple": list(map(_write_key, key))}
        case np.generic() if key.dtype.kind in "biu":
            return key.item()
    return key if key is None or isinstance(key, int | str) else str(key)


def _read_key(stored: Any) -> Any:
    match stored:
        case {"float": number}:
            return FLOAT.read(number)
        case {"tuple": list(parts)}:
            return tuple(map(_read_key, parts))
    return expect(stored is None or isinstance(stored, int | str), "a key", stored)


VALUE = Codec(_write, _read)
# A key of the parameters or a label of a level. Unlike `VALUE`, it stores any other type as text.
KEY = Codec(_write_key, _read_key)
