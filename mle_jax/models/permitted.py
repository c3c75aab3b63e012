"""What the code of a loaded formula may do: a fixed list of operators, transforms and methods."""

import ast
from collections.abc import Collection, Iterator

from mle_jax.models.code import COMPUTE, ParsedCode

_TRANSFORMS = """
    I C Q center scale standardize poly bs cr cs cc log log2 log10 exp exp2 exp10
    Treatment Sum Helmert Diff Poly contr.treatment contr.SAS contr.sum contr.helmert contr.diff
    contr.poly contr.custom abs round int float bool str
"""
_IN_NUMPY = """
    abs absolute sign sqrt cbrt square power exp exp2 expm1 log log2 log10 log1p logaddexp
    sin cos tan arcsin arccos arctan arctan2 sinh cosh tanh arcsinh arccosh arctanh hypot
    radians degrees deg2rad floor ceil trunc rint round mod clip minimum maximum fmin fmax
    where isin digitize interp logical_and logical_or logical_not array asarray pi e inf float64
"""
_ATTRIBUTES = """
    abs astype between clip isin round values to_numpy
    dt year quarter month day dayofweek weekday dayofyear hour minute days total_seconds
    str lower upper strip startswith endswith
"""
_SYNTAX = ast.Expression | ast.Call | ast.Load | ast.List | ast.Tuple | ast.Dict
# Arithmetic has become calls of `COMPUTE`.
_OPERATORS = ast.Compare | ast.cmpop | ast.BinOp | ast.UnaryOp
_LOGIC = ast.BitAnd | ast.BitOr | ast.BitXor | ast.Invert
IN_NUMPY = frozenset(_IN_NUMPY.split())


def refused(source: ParsedCode, data: Collection[str], given: Collection[str]) -> list[str]:
    """The pieces that are not on the list. `data` and `given` name values and functions."""
    known = {*data, *dict(source.texts), *(k for k, v in source.aliases.items() if v in data)}
    functions = {*_TRANSFORMS.split(), *(f"np.{name}" for name in IN_NUMPY), *given, COMPUTE}

    def check(node: ast.AST) -> Iterator[str]:
        match node:
            case ast.Name() | ast.Attribute() if ast.unparse(node) in functions:
                return
            case ast.Name(name) if name in known:
                return
            case ast.Constant(None | int() | float()):
                return
            case ast.Constant(str(text)) if text.replace("_", "").isalpha():
                return  # the name of an operator
            case ast.Attribute(owner, name) if name in _ATTRIBUTES.split() and not [*check(owner)]:
                return
            case ast.keyword(str(name)) if not name.startswith("_"):
                pass
            case _ if isinstance(node, _SYNTAX | _OPERATORS | _LOGIC):
                pass
            case _:
                yield ast.unparse(node) or type(node).__name__
                return
        for child in ast.iter_child_nodes(node):
            yield from check(child)

    return list(dict.fromkeys(check(ast.parse(source.runnable, mode="eval"))))
