"""The rows of the benchmark, a module for each subject. A row is a function whose docstring says what it measures."""
