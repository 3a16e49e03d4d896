# GPU profiles. Bandwidths are GB/s in one direction; docs/bandwidth.md explains each field.
# The first profile whose `match` is found in the GPU's product name applies.

h100:
  match: '^(?!.*(PCIe|NVL|GH200)).*\bH100\b'
  link: 450
  ring: 366
  nvls: 478
  two_node: 470
  pcie: 50
  source: >-
    18 NVLinks of 25 GB/s. Ring 365-370: NVIDIA/nccl issue 1455. NVLS 476-480 and two nodes 470:
    NVIDIA/nccl-tests issues 290 and 309.

h200:
  match: '^(?!.*(NVL|GH200)).*\bH200\b'
  link: 450
  ring: 366
  nvls: 478
  two_node: 470
  pcie: 50
  source: Ring 365-367 and NVLS 473-482 in stas00/ml-engineering, network/README.md.

b200:
  match: '\bB200\b'
  link: 900
  ring: 680
  nvls: 842
  two_node: 680
  pcie: 50
  source: >-
    18 NVLinks of 50 GB/s. Ring 682 and NVLS 838-846 in stas00/ml-engineering, network/README.md.
    The two-node figure is derived.

a100:
  match: '\bA100.SXM'
  link: 300
  ring: 232
  two_node: 190
  pcie: 25
  source: >-
    12 NVLinks of 25 GB/s. Ring 223-235 in microsoft/superbenchmark, tests/data. Two nodes 188.5 in
    NVIDIA/deepops, docs/k8s-cluster/nvidia-network-operator.md.
