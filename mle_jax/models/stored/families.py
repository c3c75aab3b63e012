"""A family in a recipe: its name and links, and for a user's own, what identifies its function."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from mle_jax.models.families import own
from mle_jax.models.families.base import Family, configured
from mle_jax.models.families.linking import Linking
from mle_jax.models.families.links import link_of
from mle_jax.models.families.registry import FAMILIES
from mle_jax.quadrature.supports import Support
from mle_jax.report.storage.codec import (
    BOOL,
    FLOAT,
    TEXT,
    TEXTS,
    VECTOR,
    added,
    dict_of,
    expect,
    or_none,
    record,
    tuple_of,
)
from mle_jax.report.storage.values import VALUE
from mle_jax.results import InputError

_OWN = record(
    SimpleNamespace,
    parameters=TEXTS,
    links=tuple_of(VALUE),
    support=record(Support, low=FLOAT, high=FLOAT, is_discrete=BOOL),
    functions=dict_of(TEXT),
    log_densities=VECTOR,
)
# The keys that a family has in a recipe. Format 2 has only the first.
KEYS: dict[str, Any] = {
    "family": TEXT,
    "links": added(dict_of(VALUE)),
    "modelled": added(TEXTS),
    "own": added(or_none(_OWN)),
}


def written(family: Family) -> dict[str, Any]:
    """The values of `KEYS`."""
    linking, users = family.linking, None
    if family.functions:
        users = SimpleNamespace(
            parameters=linking.names,
            links=[link.name for link in linking.own],
            support=family.support,
            functions={keyword: own.name_of(each, keyword) for keyword, each in family.functions},
            log_densities=own.probed(family),
        )
    links = {name: link.name for name, link in zip(linking.names, linking.chosen, strict=True)}
    return {"family": family.name, "links": links, "modelled": linking.modelled, "own": users}


def restored(stored: SimpleNamespace, functions: Mapping[str, Any]) -> Family:
    """The family of a recipe. `functions` may hold the user's, by name or by keyword."""
    users, modelled = getattr(stored, "own", None), getattr(stored, "modelled", ())
    expect((stored.family == own.OWN) == bool(users), "a known family", stored.family)
    family = _own(users, functions) if users else FAMILIES[stored.family]
    expect({*modelled} <= {*family.linking.names[1:]}, "the family's parameters", modelled)
    return configured(family, getattr(stored, "links", None), modelled)


def _own(stored: SimpleNamespace, functions: Mapping[str, Any]) -> Family:
    """The user's family. Without the right density, all that needs one says how to supply it."""
    pairs = zip(stored.parameters, stored.links, strict=True)
    linking = Linking.of(**{name: link_of(link, name) for name, link in pairs})
    found = {key: functions.get(name, functions.get(key)) for key, name in stored.functions.items()}
    found = {key: function for key, function in found.items() if function is not None}
    name, reason = stored.functions["log_density"], "A stored fit holds no code."
    base = own.base_of(stored.log_densities)
    if "log_density" in found:
        try:
            family = own.own_family(linking, stored.support, found)
            if np.allclose(own.probed(family), stored.log_densities, 1e-8, 1e-8, equal_nan=True):
                return family._replace(base=base)
            reason = "The function under that name gives other values than the one that was fitted."
        except InputError as error:
            reason = str(error)

    def absent(*arguments: Any, **parameters: Any) -> NoReturn:
        raise InputError(
            f"This needs the family's density {name}. {reason} Use "
            f'mle.load(path, functions={{"{name}": {name}}}).'
        )

    family = own.from_density(own.OWN, own.title_of(name), linking, stored.support, absent)
    return family._replace(base=base)
