"""Speed and memory benchmarks, against semilearn where it has an equivalent."""
