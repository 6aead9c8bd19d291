"""The parts of reproduce_rba.py."""
