"""The parts of gpu.py. They need nothing but the standard library."""
