"""`python -m torch_armops`. The benchmarks in the source tree use its workloads and timing too."""
