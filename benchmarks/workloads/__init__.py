"""The rows of the suite, by the names that `--only` takes."""

from dataclasses import replace

from benchmarks.workload import Size, Workload
from benchmarks.workloads import (
    bootstrap,
    bounds,
    censored_weibull,
    conditional_logit,
    costly_rows,
    efficiency,
    families,
    gamma,
    garch,
    kinks,
    latent,
    limits,
    logistic,
    many_fits,
    mixed,
    network,
    profiles,
    student_t,
    two_channels,
    zero_inflated,
)


def _smaller(workload: Workload, rows: int) -> Workload:
    """The same job at a size where fixed costs count."""
    return replace(workload, full=Size(rows), quick=Size(rows))


WORKLOADS = {
    "student_t": student_t.WORKLOAD,
    "logistic": logistic.WORKLOAD,
    "censored_weibull": censored_weibull.WORKLOAD,
    "zero_inflated": zero_inflated.WORKLOAD,
    "gamma": gamma.WORKLOAD,
    "solve": gamma.JITTED,
    "network": network.WORKLOAD,
    "median": kinks.WORKLOAD,
    "many_fits": many_fits.WORKLOAD,
    "profiles": profiles.WORKLOAD,
    "bootstrap": bootstrap.WORKLOAD,
    "efficiency": efficiency.WORKLOAD,
    "bound": bounds.ONE,
    "bound_of_design": bounds.DESIGN,
    "conditional_logit_small": _smaller(conditional_logit.WORKLOAD, 1_000),
    "conditional_logit": conditional_logit.WORKLOAD,
    "garch_small": _smaller(garch.WORKLOAD, 2_000),
    "garch": garch.WORKLOAD,
    "two_channels_small": _smaller(two_channels.WORKLOAD, 10_000),
    "two_channels": two_channels.WORKLOAD,
    "limit": limits.WORKLOAD,
    "toys": limits.TOYS,
    **costly_rows.WORKLOADS,
    **mixed.WORKLOADS,
    **families.WORKLOADS,
    **latent.WORKLOADS,
}
