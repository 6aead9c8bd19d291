"""Pictures of predictions, weights and solutions."""
