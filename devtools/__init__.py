"""Servers and faults for the tests, the demo and the benchmarks. All of it stays on loopback."""
