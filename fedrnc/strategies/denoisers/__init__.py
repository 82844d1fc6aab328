"""Methods that mend the labels for a learner, one file each."""
