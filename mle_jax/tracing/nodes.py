"""The classes of a jaxpr's equations and atoms.

Their public home is `jax.extend.core`, whose import loads Pallas and takes up to 50 ms. So they are
read off a jaxpr of one equation, which is traced without starting a backend.
"""

from typing import TYPE_CHECKING

import jax

__all__ = ["JaxprEqn", "Literal", "Var"]

if TYPE_CHECKING:
    from jax.extend.core import JaxprEqn, Literal, Var
else:
    (_equation,) = jax.make_jaxpr(lambda x: jax.lax.add(x, 1))(0).eqns
    JaxprEqn, Var, Literal = map(type, (_equation, *_equation.invars))
