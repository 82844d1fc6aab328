"""The contenders of the speed benchmarks, and the rules by which they take turns."""
