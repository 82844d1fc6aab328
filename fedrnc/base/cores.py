"""How many cores this process may use."""


def count_cores() -> int:
    """No more than its affinity and its container's CPU quota allow."""
    from joblib import cpu_count

    return int(cpu_count())
