"""The sections of gpu-check. Each has a `check`, which prints what it finds and gives a Verdict."""
