"""Read and write circuit files: OpenQASM 2, OpenQASM 3 and QPY."""
