# Node shapes for fabverify_platform: NVIDIA's reference layouts, with one compute NIC for each GPU.
hgx-a100: {gpu: a100, gpu_count: 8, nic_count: 8, nic_gbps: 200}
hgx-h100: {gpu: h100, gpu_count: 8, nic_count: 8, nic_gbps: 400}
hgx-h200: {gpu: h200, gpu_count: 8, nic_count: 8, nic_gbps: 400}
hgx-b200: {gpu: b200, gpu_count: 8, nic_count: 8, nic_gbps: 400}
