# This machine, without SSH: fabverify run inventories/local.yml
all:
  hosts:
    localhost:
      ansible_connection: local
      # On a machine with no RDMA fabric by design:
      # fabverify_fabric: none
