"""What is predicted. An outcome reads y, and owns the mathematics of a single row."""
