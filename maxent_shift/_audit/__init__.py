"""How a model that is already fitted will do on the target."""
