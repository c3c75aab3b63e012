"""The Python code of an expression: the names in it, and the form in which it runs."""

import ast
import re
from dataclasses import dataclass
from typing import Any

COMPUTE = "__compute__"  # The code calls `arithmetic.compute` by this name.

# formulaic adds ten random letters to an identifier that it has given out before.
_RANDOM_SUFFIX = re.compile(r"(\b_quoted_\w*)_[a-z]{10}\b")

_UFUNCS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "subtract",
    ast.Mult: "multiply",
    ast.Div: "divide",
    ast.FloorDiv: "floor_divide",
    ast.Mod: "remainder",
    ast.Pow: "power",
    ast.USub: "negative",
    ast.UAdd: "positive",
}


@dataclass(frozen=True)
class ParsedCode:
    """The code of one expression, rewritten so that it can run, and what it refers to.

    Attributes:
        runnable: The code with identifiers for backticks, and calls for arithmetic operators.
        aliases: The name in backticks that each of those identifiers stands for.
        values: The names that are read as values.
        calls: The name and the runnable arguments after the first, of each call of a plain name.
        integers: The integers that are written out.
        is_operators_only: Whether it uses only operators, `I` and `C`, and no other function.
        texts: The strings, which `runnable` has identifiers for. formulaic reads code as text, so
            it could take one for code.
    """

    runnable: str
    aliases: dict[str, str]
    values: tuple[str, ...]
    calls: tuple[tuple[str, str], ...] = ()
    integers: tuple[int, ...] = ()
    is_operators_only: bool = True
    texts: tuple[tuple[str, str], ...] = ()

    @staticmethod
    def parse(code: str) -> "ParsedCode":
        from formulaic.utils.code import sanitize_variable_names

        aliases: dict[str, str] = {}
        # The template keeps `a b` apart from a column called a_b.
        text = sanitize_variable_names(code, {}, aliases, template="_quoted_{}")
        tree = ast.parse(text, mode="eval")
        values, calls, integers, is_operators_only = [], [], [], True
        called = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
        for node in ast.walk(tree):
            match node:
                case ast.Call(ast.Name("Q"), [ast.Constant(str(name))]):
                    values.append(name)
                    calls.append(node)
                case ast.Call(ast.Name(name)):
                    calls.append(node)
                    is_operators_only &= name in ("I", "C")
                case ast.Name(name) if node not in called:
                    values.append(aliases.get(name, name))
                case ast.Constant(int(value)):
                    integers.append(value)
                case ast.Attribute():
                    is_operators_only = False
        runnable = ast.unparse((rewriter := _Rewriter()).visit(tree))
        return ParsedCode(
            runnable,
            aliases,
            tuple(dict.fromkeys(values)),
            tuple((ast.unparse(call.func), _later_arguments(call)) for call in calls),
            tuple(integers),
            is_operators_only,
            tuple(rewriter.texts.items()),
        )

    def stand_ins(self, known: dict[str, Any]) -> dict[str, Any]:
        """Give the values of the identifiers that stand for names in backticks and for strings."""
        quoted = {alias: known[name] for alias, name in self.aliases.items() if name in known}
        return quoted | dict(self.texts)

    def rekeyed(self, state: dict[str, Any]) -> dict[str, Any]:
        """Move a stored state to the keys of this parse, whose identifiers may be random."""
        if not any(map(_RANDOM_SUFFIX.search, self.aliases)):
            return state
        nodes = ast.walk(ast.parse(self.runnable, mode="eval"))
        keys: dict[str, list[str]] = {}
        for key in dict.fromkeys(state_key(node) for node in nodes if isinstance(node, ast.Call)):
            keys.setdefault(_RANDOM_SUFFIX.sub(r"\1?", key), []).append(key)
        # Both lists are in the order of the walk.
        return {
            (keys.get(_RANDOM_SUFFIX.sub(r"\1?", key)) or [key]).pop(0): learned
            for key, learned in state.items()
        }


def state_key(call: ast.AST) -> str:
    """Give the key under which formulaic keeps the state of a transform in runnable code."""
    return ast.unparse(call)


def _later_arguments(call: ast.Call) -> str:
    return ", ".join(map(ast.unparse, [*call.args[1:], *call.keywords]))


class _Rewriter(ast.NodeTransformer):
    """Replaces arithmetic operators by calls of `COMPUTE`, and strings by identifiers."""

    def __init__(self) -> None:
        self.texts: dict[str, str] = {}

    def visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.Lambda | ast.JoinedStr) or hasattr(node, "generators"):
            return node  # formulaic evaluates these where no outer name is visible.
        match self.generic_visit(node):
            case ast.BinOp(left, op, right) if type(op) in _UFUNCS:
                return _call(op, left, right)
            case ast.UnaryOp(sign, operand) if type(sign) in _UFUNCS:
                return _call(sign, operand)
            case ast.Constant(str(text)):
                self.texts[name := f"__text_{len(self.texts)}__"] = text
                return ast.Name(name)
        return node


def _call(op: ast.AST, *operands: ast.expr) -> ast.Call:
    return ast.Call(ast.Name(COMPUTE), [ast.Constant(_UFUNCS[type(op)]), *operands], [])
