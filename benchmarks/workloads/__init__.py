"""The rows of the suite, by the names that `--only` takes."""

from benchmarks.workloads import (
    bootstrap,
    censored_weibull,
    efficiency,
    gamma,
    logistic,
    many_fits,
    profiles,
    student_t,
    zero_inflated,
)

WORKLOADS = {
    "student_t": student_t.WORKLOAD,
    "logistic": logistic.WORKLOAD,
    "censored_weibull": censored_weibull.WORKLOAD,
    "zero_inflated": zero_inflated.WORKLOAD,
    "gamma": gamma.WORKLOAD,
    "many_fits": many_fits.WORKLOAD,
    "profiles": profiles.WORKLOAD,
    "bootstrap": bootstrap.WORKLOAD,
    "efficiency": efficiency.WORKLOAD,
}
