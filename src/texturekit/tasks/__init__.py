"""The Python API that the commands call, with one module for each job."""
