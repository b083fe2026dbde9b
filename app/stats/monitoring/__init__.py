"""Error metrics, and drift in errors and inputs."""
