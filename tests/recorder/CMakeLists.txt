# The nvcc-built module, linked against a recorder of its calls.
