"""One file for each built-in model, which holds a `ModelConfig` with the file's name."""

DEFAULT_MODEL = "cfen"
