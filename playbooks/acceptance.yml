# Day zero: every check, then a wide sweep on each node, on pairs, and on all nodes.
- name: Acceptance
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
      nccl: {scope: node, min_size: 8MiB, max_size: 8GiB}
      tags: [benchmarks, node]

    # Between two nodes NCCL prefers a tree, which can hide the loss of a third of the network.
    - name: Pairs of nodes
      nccl: {scope: pair, algorithm: ring, min_size: 8MiB, max_size: 8GiB}
      tags: [benchmarks, pair]

    - name: All nodes together
      nccl: {scope: all, min_size: 8MiB, max_size: 8GiB}
      tags: [benchmarks, cluster]
