"""How many CPUs this process may keep busy."""

import joblib


def usable_cpus() -> int:
    """The CPUs in the affinity mask, or the container's quota, rounded up, if that is less."""
    return joblib.cpu_count()
