"""Lanework beside its peers. `make bench` runs this package, and docs/performance.md gives the method."""
