"""How many cores this process may use."""


def count_cores() -> int:
    """Count the cores that the process's affinity and its container's quota allow."""
    from joblib import cpu_count

    return int(cpu_count())
