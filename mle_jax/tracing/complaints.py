"""Why the user's function could not be traced, in words that say what to write instead."""

import traceback
from typing import NoReturn

import jax

from mle_jax.data import InputTable
from mle_jax.results import InputError, listing

_REMEDIES = {
    jax.errors.TracerBoolConversionError: (
        "uses Python's `if`, `and`, `or`, `max` or `min` on a value that JAX is tracing. Write "
        "jnp.where(condition, a, b), `&`, `|`, jnp.maximum or jnp.minimum instead."
    ),
    jax.errors.TracerArrayConversionError: (
        "passes a value that JAX is tracing to NumPy or SciPy. Use jax.numpy (jnp.log for np.log) "
        "and jax.scipy instead, and jnp.asarray(table)[i] to index a NumPy array."
    ),
    jax.errors.TracerIntegerConversionError: (
        "indexes a Python list or sizes a range with a value that JAX is tracing. Write "
        "jnp.asarray(items)[i], or jax.lax.fori_loop, instead."
    ),
    jax.errors.ConcretizationTypeError: (
        "needs a plain number where JAX is tracing, as float(), int() and the math module do. Use "
        "jax.numpy instead: jnp.log for math.log, x.astype(int) for int(x)."
    ),
}
# This maps SciPy's names of distributions to the families of mle.dist.
_IN_DIST = {
    "genextreme": "gev",
    "genpareto": "genpareto",
    "lognorm": "lognormal",
    "nbinom": "negative_binomial",
    "weibull_min": "weibull",
}


def explain(error: Exception, table: InputTable) -> InputError:
    """An `InputError` for what the user's function raised while it was traced."""
    if isinstance(error, AttributeError) and isinstance(error.obj, Text):
        return text_is_used(error.obj._name)
    remedy = next((text for kind, text in _REMEDIES.items() if isinstance(error, kind)), None)
    if remedy is not None and (call := _scipy_call(error)):
        remedy = f"calls SciPy's {'.'.join(call)}, which JAX cannot trace. {_in_jax(*call)}"
    if remedy is None:
        shapes = listing((f"{c.name} {c.shape[1:]}" for c in table.columns.values()), most=12)
        remedy = f"failed on one example with {type(error).__name__}: {str(error).rstrip('.')}."
        if "integer" in str(error):
            remedy += " To index with a column of floats, write column.astype(int)."
        remedy += (
            f" It is called as log_density(params, example). The example is one row, of the same "
            f"structure as the data (a dict for a table), holding {shapes}."
        )
    return InputError(f"The function{_line_at_fault(error)} {remedy}")


def check_is_not_scipys(function: object) -> None:
    """Refuse a SciPy distribution, frozen or not, or one of its methods, in place of a function."""
    if name := _scipy_name(distribution := getattr(function, "__self__", function)):
        raise InputError(
            f"The first argument is SciPy's {name}, which JAX cannot trace. Pass a function "
            "log_density(params, x) that returns the log-density of one example. "
            + _in_jax(name, _log_density_of(distribution))
        )


def _scipy_name(distribution: object) -> str | None:
    """The name in scipy.stats of a distribution, or None for anything else."""
    if not (kind := type(distribution)).__module__.startswith("scipy.stats"):
        return None
    name = getattr(getattr(distribution, "dist", distribution), "name", kind.__name__)
    return "norm" if name == "Normal" else name.removesuffix("_gen").removesuffix("_frozen")


def _scipy_call(error: Exception) -> tuple[str, str] | None:
    """The distribution and the method by which the function entered scipy.stats, if it did."""
    for frame, _ in traceback.walk_tb(error.__traceback__):
        if name := _scipy_name(distribution := frame.f_locals.get("self")):
            method = frame.f_code.co_name
            return name, _log_density_of(distribution) if method.startswith("_") else method
    return None


def _log_density_of(distribution: object) -> str:
    return "logpdf" if hasattr(distribution, "logpdf") else "logpmf"


def _in_jax(name: str, method: str) -> str:
    """What to write for a method of a SciPy distribution."""
    from jax.scipy import stats

    if name in _IN_DIST:
        method = "log" * (method in ("pdf", "pmf", "cdf", "sf")) + method
        return f"Write mle.dist.{_IN_DIST[name]}.{method}, whose parameters differ: see its help."
    if hasattr(getattr(stats, name, None), method):
        return f"Write jax.scipy.stats.{name}.{method}, with the parameters after x."
    return (
        f"jax.scipy.stats has no {name}.{method}, so write its formula with "
        "jax.numpy and jax.scipy.special."
    )


def _line_at_fault(error: Exception) -> str:
    """A clause that quotes the last line of the user's code in a traceback, if any."""
    frames = traceback.extract_tb(error.__traceback__)
    libraries = ("site-packages", "dist-packages", "mle_jax")
    lines = [f.line for f in frames if f.line and not any(word in f.filename for word in libraries)]
    return f", at `{lines[-1]}`," if lines else ""


def text_is_used(*names: str) -> InputError:
    """The error for a function that reads these columns, which do not hold numbers."""
    return InputError(
        f"The function uses {listing(names)}, which holds text, dates, lists of different lengths "
        "or other values that are not numbers of one shape. Convert it first: to numbers, to "
        "integer codes for indexing, or to 0/1 columns with mle.design. Pad lists to one shape, "
        "or give each value a row and use mle.grouped."
    )


@jax.tree_util.register_pytree_node_class
class Text:
    """A stand-in for a text column in a row. A tracer would quietly be unequal to any string."""

    def __init__(self, name: str) -> None:
        self._name = name

    def tree_flatten(self) -> tuple[tuple[()], str]:
        return (), self._name

    @classmethod
    def tree_unflatten(cls, name: str, children: tuple[()]) -> "Text":
        return cls(name)

    def _refuse(self, *args: object, **options: object) -> NoReturn:
        raise text_is_used(self._name)

    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __bool__ = __hash__ = __str__ = __float__ = __contains__ = _refuse
    # A function may also take it for a list, and the usual errors would not name the column.
    __len__ = __iter__ = __getitem__ = __array__ = __jax_array__ = _refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __pow__ = __matmul__ = __neg__ = _refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rpow__ = __rmatmul__ = _refuse
