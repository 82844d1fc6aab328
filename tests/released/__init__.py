def with_new_columns(review):
    """The lines of a released review.csv, with today's further columns left empty."""
    header, *lines = review.read_bytes().splitlines()
    return [header + b",cluster,spot check", *(line + b",," for line in lines)]
