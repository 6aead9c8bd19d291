"""What users declare: features, sets, populations, constraints and the weighting base."""
