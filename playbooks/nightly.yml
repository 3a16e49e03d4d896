# The short form of acceptance: the same checks and stages, with only the large sizes.
- name: Nightly
  hosts: all
  tasks:
    - name: GPUs and driver
      check: gpu.*
      tags: [checks, gpu]

    - name: NVLink
      check: nvlink.*
      tags: [checks, nvlink]

    - name: RDMA devices and links
      check: [rdma.*, roce.*, efa.*]
      tags: [checks, rdma]

    - name: GPUDirect
      check: gpudirect.*
      tags: [checks, gpudirect]

    - name: Memory pinning
      check: limits.*
      tags: [checks, limits]

    - name: NCCL environment
      check: [nccl.env, nccl.tuning, nccl.versions]
      tags: [checks, env]

    - name: Hosts
      check: host.*
      tags: [checks, host]

    - name: The site's own checks
      check: site.*
      tags: [checks, site]

    - name: Each node alone
      nccl: {scope: node, min_size: 1GiB, max_size: 4GiB, iterations: 10}
      tags: [benchmarks, node]

    # Between two nodes NCCL prefers a tree, which can hide the loss of a third of the network.
    - name: Pairs of nodes
      nccl: {scope: pair, algorithm: ring, min_size: 1GiB, max_size: 4GiB, iterations: 10}
      tags: [benchmarks, pair]

    - name: All nodes together
      nccl: {scope: all, min_size: 1GiB, max_size: 4GiB, iterations: 10}
      tags: [benchmarks, cluster]

    - name: Errors under load
      check: load.*
      tags: [load]
