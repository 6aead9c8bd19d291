"""Models that are learned from the labels, fold by fold, to serve as features and priors."""
