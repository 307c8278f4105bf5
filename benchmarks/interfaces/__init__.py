"""Every command and public entry point, at a usual size and at ten times that."""
