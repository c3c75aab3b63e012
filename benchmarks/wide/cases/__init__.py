"""The cases, by the names that `--only` searches. To profile one:

from benchmarks.wide.cases import CASES
call = CASES["models.poisson"].call("large")
"""

from benchmarks.wide.cases import (
    covariances,
    distributions,
    efficiency,
    factors,
    fitted,
    many,
    mixture,
    models,
    refits,
    stored,
)

CASES = {
    name: case
    for group in (
        models,
        factors,
        distributions,
        mixture,
        covariances,
        fitted,
        stored,
        refits,
        many,
        efficiency,
    )
    for name, case in group.CASES.items()
}
