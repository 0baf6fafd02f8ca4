"""Each benchmark runs its peers in the same sitting and prints ratios. docs/benchmarks.md has the figures."""
