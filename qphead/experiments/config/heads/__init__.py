"""One file for each built-in head, which holds a `HeadConfig` with the file's name."""

DEFAULT_HEAD = "quantum"
