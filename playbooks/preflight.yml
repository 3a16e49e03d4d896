# Everything that starts no benchmark, and what the benchmarks would lack. Safe on busy nodes.
- name: Preflight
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

    - name: Programs for the benchmarks
      check: nccl.tools
      tags: [checks, tools]
