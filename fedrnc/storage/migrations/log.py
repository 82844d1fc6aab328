"""What a site's log of an earlier release names, and no method declares any longer."""

FORMER_RECORDS = {"scalars": "three sums over all its images"}
