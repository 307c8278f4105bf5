"""The bridge to qiskit-machine-learning's ``TorchConnector`` and ``NeuralNetwork``."""
