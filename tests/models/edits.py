"""Random edits of the recipe in a saved fit, and what comes of each."""

import copy
import json
import warnings

import numpy as np

import mle_jax as mle

JUNK = [None, True, False, 0, 1, -1, 2, 10**7, 10**400, 0.5, "", "x", "1", "linear", [], {}, [[]]]
JUNK += [["x"], [1, 2], {"float": "nan"}, {"array": ["a"]}, {"dict": []}, {"tuple": [1]}]


def places(node, path=()):
    """The path of everything under the node. A long list gives only its first few entries."""
    if isinstance(node, dict | list):
        for key in node if isinstance(node, dict) else range(min(len(node), 6)):
            yield (*path, key)
            yield from places(node[key], (*path, key))


def at(node, path):
    for key in path:
        node = node[key]
    return node


def edited(recipe, rng):
    """A copy with one edit, the edit's path, and its kind."""
    recipe, paths = copy.deepcopy(recipe), list(places(recipe))
    *parents, key = path = rng.choice(paths)
    owner = at(recipe, parents)
    kinds = ["delete", "junk", "copy", "nudge", *["repeat", "swap"] * isinstance(owner, list)]
    match kind := rng.choice(kinds), owner[key]:
        case "delete", _:
            del owner[key]
        case "copy", _:
            alike = [each for each in paths if each[-1] == key]
            owner[key] = copy.deepcopy(at(recipe, rng.choice(alike)))
        case "repeat", value:
            owner.insert(key, value)
        case "swap", value:
            owner[key], owner[key - 1] = owner[key - 1], value
        case "nudge", bool(value):
            owner[key] = not value
        case "nudge", int(value) | float(value):
            owner[key] = value + rng.choice([-1, 1])
        case "nudge", str(value):
            place = rng.randrange(len(value) + 1)
            owner[key] = value[:place] + rng.choice("ax2(") + value[place + 1 :]
        case _:
            owner[key] = rng.choice(JUNK)
    return recipe, path, kind


def is_beyond_structure(before, after, path):
    """Whether only values changed that the file holds just once, so that nothing contradicts them.

    Those are learned numbers, constants, labels that no column is named after, the names of
    functions, and whether a row's value depends on the others.
    """
    if {"state", "values", "flat"} & {*path}:
        return outline(before) == outline(after)
    if "levels" in path or (path[0] == "absorbed" and "labels" in path):
        end = path.index("levels" if "levels" in path else "labels") + 1
        return len(at(before, path[:end]) or ()) == len(at(after, path[:end]) or ())
    return bool({"constants", "from_numpy", "own", "is_repeatable"} & {*path})


def outline(node):
    """The node with its numbers left out."""
    if isinstance(node, list):
        return list(map(outline, node))
    if isinstance(node, dict):
        return 0 if node.keys() == {"float"} else {k: outline(v) for k, v in node.items()}
    return 0 if isinstance(node, int | float) else node


def outcome(document, path, frame, expected=None, **keywords):
    """Say what comes of a file. Any exception but `InputError` fails the test."""
    path.write_text(json.dumps(document))
    try:
        fit = mle.load(path, **keywords)
    except mle.InputError:
        return "refused"
    try:
        with warnings.catch_warnings(action="ignore", category=mle.FitWarning):
            found = fit.predict(frame)
    except mle.InputError:
        return "refused by predict"
    return "same" if np.array_equal(found, expected, equal_nan=True) else "changed"
