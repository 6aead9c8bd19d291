"""The input layer: frames, arrays and labels become checked columns."""
