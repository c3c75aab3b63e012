"""One piece of a formula, such as `age` or `np.log(dose)`: what it refers to, and its value."""

import ast
import contextlib
import copy
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mle_jax.data import FormulaRows, Frame, Series
from mle_jax.formula.evaluation import permitted
from mle_jax.formula.evaluation.marked import Marked, as_marked
from mle_jax.formula.evaluation.scope import Scope
from mle_jax.formula.parsing import spellings
from mle_jax.formula.parsing.code import COMPUTE, ParsedCode
from mle_jax.results import Floats, InputError


@dataclass(frozen=True, eq=False)
class Expression:
    """Python code over some columns.

    Attributes:
        code: Its text, as the formula has it.
        columns: The columns that it reads.
        source: The parsed code.
        scope: The caller's functions and constants that it uses.
        state: What transforms such as `center` learn from the first rows that they meet.
    """

    code: str
    columns: tuple[str, ...]
    source: ParsedCode
    scope: Scope
    state: dict[str, Any] = field(default_factory=dict)

    @staticmethod
    def of(factor: Any, frame: Frame, variables: Mapping[str, Any]) -> "Expression":
        """Look each name up in the frame, then the caller's variables, then the transforms."""
        from formulaic.transforms import TRANSFORMS

        code, is_bare = factor.expr, factor.eval_method.value == "lookup"
        source = ParsedCode(code, {}, (code,)) if is_bare else ParsedCode.parse(code)
        # A column or a number called C or scale does not hide the function.
        functions = {
            name: variables[name] for name, _ in source.calls if callable(variables.get(name))
        }
        spellings.refuse_calls(code, (name for name, _ in source.calls if name not in functions))
        columns = [v for v in source.values if v in frame.names or frame.adopt(v, variables.get(v))]
        if not columns:
            raise InputError(
                f"{code} uses no column of the frame. {frame.contents()} Put code inside "
                "I(...), and a name with spaces or signs inside backticks."
            )
        constants = {v: variables[v] for v in source.values if v in variables and v not in columns}
        used = {
            name: Marked if value is TRANSFORMS["C"] else value
            for name, value in (constants | functions).items()
            if name not in TRANSFORMS or value is not TRANSFORMS[name]
        }
        return Expression(code, tuple(columns), source, Scope.of(used))

    @property
    def is_bare(self) -> bool:
        """Whether it is just the name of a column."""
        return self.columns == (self.code,)

    @property
    def is_column(self) -> bool:
        """Whether its values are those of a column, as they stand or marked as categories."""
        name = self.columns[0]
        starts = (f"C({each}{end}" for each in (name, f"`{name}`", f"Q({name!r})") for end in ",)")
        return self.is_bare or (self.code.startswith(tuple(starts)) and self.code.endswith(")"))

    @property
    def only_marks(self) -> bool:
        """Whether it only declares a column to be categories, so that each row stands alone."""
        return self.code == f"C({self.columns[0]})" and self.scope.values.get("C", Marked) is Marked

    def evaluate(self, rows: FormulaRows) -> Any:
        """Compute its value in some rows. Transforms learn their state on the first call."""
        if self.is_bare:
            return rows.columns[self.code]
        if self.only_marks:
            return Marked(rows.columns[self.columns[0]])
        if lost := self.scope.lost:
            raise InputError(f"Cannot evaluate {self.code}, because {next(iter(lost.values()))}")
        try:
            with np.errstate(all="ignore"):  # A value that is not finite is refused later.
                value = self._run(self.source.runnable, self._inputs(rows), self.state)
        except permitted.NotListed as piece:
            reason = permitted.explained(str(piece))
            raise InputError(f"Cannot evaluate {self.code}, because {reason}") from None
        except Exception as error:
            kinds = ", ".join(f"{name} is {rows.columns[name].dtype}" for name in self.columns)
            raise InputError(
                f"Cannot evaluate {self.code}, where {kinds}. {type(error).__name__}: {error}"
            ) from error
        # Transforms other than C, such as `hashed`, may declare categories too.
        facts = getattr(value, "__formulaic_metadata__", None)
        return Marked(value.__wrapped__) if facts and facts.kind.value == "categorical" else value

    def least_width(self, rows: FormulaRows) -> int:
        """Count the columns of its widest spline or polynomial, without building that."""
        from mle_jax.formula.evaluation.transforms import WIDTHS

        widths, columns = [1], {name: rows.columns[name] for name in self.columns}
        for name, arguments in self.source.calls:
            if name in WIDTHS and name not in self.scope.values:
                # `evaluate` reports bad arguments.
                with contextlib.suppress(Exception), np.errstate(all="ignore"):
                    code = f"__width__({arguments})"
                    widths.append(int(self._run(code, columns, {}, __width__=WIDTHS[name])))
        return max(widths)

    def _inputs(self, rows: FormulaRows) -> dict[str, Series]:
        """Give its columns. Beside a long integer, whole floats become integers, to stay exact."""
        from mle_jax.formula.evaluation.arithmetic import as_integers, is_long
        from mle_jax.formula.evaluation.overflow import without_overflow

        columns = {name: rows.columns[name] for name in self.columns}
        numbers = [*columns.values(), *self.source.integers, *self.scope.values.values()]
        if not any(map(is_long, numbers)):
            return columns
        whole = {name: as_integers(c) for name, c in columns.items() if c.dtype.kind == "f"}
        columns |= {name: column for name, column in whole.items() if column is not None}
        return columns if self.source.is_operators_only else without_overflow(columns, self._trial)

    def _trial(self, columns: dict[str, Series]) -> Floats:
        """Compute the value as an array, on a copy of the state, so that nothing is learned."""
        value = as_marked(self._run(self.source.runnable, columns, copy.deepcopy(self.state))).data
        return np.array(list(value.values()) if isinstance(value, dict) else value, np.float64)

    def _run(
        self, code: str, columns: dict[str, Series], state: dict[str, Any], **extra: Any
    ) -> Any:
        """Run code on some columns: by the interpreter if it is a file's, or else by Python."""
        from formulaic.utils.layered_mapping import LayeredMapping
        from formulaic.utils.stateful_transforms import stateful_eval

        from mle_jax.formula.evaluation.arithmetic import ExactSeries, compute
        from mle_jax.formula.evaluation.interpreter import Interpreter
        from mle_jax.formula.evaluation.transforms import FUNCTIONS

        # The columns are copied, since the user's function may change its argument in place.
        data = {name: ExactSeries(column, copy=True) for name, column in columns.items()}
        if self.scope.is_from_file:
            interpreter = Interpreter(self.source, data, self.scope.values, state)
            return interpreter.result(ast.parse(code, mode="eval").body)
        aliases = self.source.stand_ins(self.scope.values | data)
        names = {**FUNCTIONS, **self.scope.values, **aliases, **extra, COMPUTE: compute}
        layers = LayeredMapping(LayeredMapping(data, name="data"), names)
        return stateful_eval(code, layers, None, state, None)
