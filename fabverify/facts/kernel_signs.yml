# Text in the kernel's log that tells of trouble, beside Xids. Each is worded as in the Linux source
# file named above it. mlx5's "insufficient power on the PCIe slot" is left out: healthy servers
# log it at every boot.

# drivers/pci/pcie/aer.c; "Uncorrected" became "Uncorrectable" in 6.8
PCIe error:
  text: "PCIe Bus Error: severity=Uncorrect"
  remedy: Reseat the device that the line names, and its riser.
# drivers/edac/edac_mc.c
memory error:
  text: " UE memory "
  remedy: Replace the DIMM that the line names.
# arch/x86/kernel/cpu/mce/core.c
machine check:
  text: "Machine check events logged"
  remedy: Read the BMC's event log for the DIMM or CPU.
# kernel/watchdog.c
CPU lockup:
  text: "BUG: soft lockup"
  remedy: Read the stack trace in dmesg for the driver that hung, and reboot.
# drivers/net/ethernet/mellanox/mlx5/core/health.c
NIC firmware fault:
  text: "device's health compromised"
  remedy: Reset the NIC with mlxfwreset, and update its firmware.
# drivers/net/ethernet/mellanox/mlx5/core/events.c
NIC overheating:
  text: "High temperature on sensors"
  remedy: Check the airflow over the NIC and its transceiver.
cable error:
  text: "Port module event[error]"
  remedy: Reseat or replace the cable or transceiver of the NIC that the line names.
# fs/ext4/super.c
read-only file system:
  text: "Remounting filesystem read-only"
  remedy: Check the disk with smartctl, and run fsck.
