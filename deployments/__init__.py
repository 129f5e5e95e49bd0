"""The Ray Serve deployments, the application builder and the command line."""
