"""The benchmarks of mhs. `benchmarks/run` starts them."""
