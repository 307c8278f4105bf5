"""Rewrite a circuit into an equal one: expand gates, translate them, drop idle qubits."""
