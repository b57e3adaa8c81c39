"""The Python interface. `fuzzer` hands these names on; docs/functions.md is their manual."""
