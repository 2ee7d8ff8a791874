# A host of two 16-core processors with AVX-512, a rank on each, and a 25 Gb/s network card for each rank.
# The rates of a core and of shared memory follow an AMD EPYC. That they grow with the cores is an assumption.
name: CPU
device: cpu
ranks_per_node: 2
threads: 16
memory: 120GiB
compute: {exact: 1.6e12, share: 0.9, launch_seconds: 2e-6}
memory_bandwidth: 160e9
links:
  node: {bandwidth: 4e9, latency: 3e-5}
  network: {bandwidth: 3.1e9, latency: 6e-5}
  share: 0.7
  overlap: 0
