"""Solvers for a program, and the certificate that judges them all."""
