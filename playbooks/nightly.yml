# The short form of acceptance: the same checks and stages, with only the large sizes.
- name: Nightly
  hosts: all
  tasks:
    - name: GPUs and driver
      check: gpu.*
      tags: [checks, gpu]

    - name: RDMA devices and links
      check: rdma.*
      tags: [checks, rdma]

    - name: Memory pinning
      check: limits.*
      tags: [checks, limits]

    - name: NCCL environment
      check: nccl.env
      tags: [checks, env]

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
