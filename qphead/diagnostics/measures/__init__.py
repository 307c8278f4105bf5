"""One file for each measure of a circuit."""
