"""What the reference says of the results that --history adds: what must hold, and why."""

OF_HISTORY = {
    "history.bandwidth": (
        "No node, nor the cluster, has been 5% below its own past or the pinned run twice running.",
        "A slow decline stays above the floor for months.",
    ),
    "history.counters": (
        "No NIC's or GPU's error counters have grown since the last run, beyond what is normal.",
        "A link that flaps by day looks well at night.",
    ),
    "history.versions": (
        "The drivers, firmware, kernel, NCCL and MPI are those of the last run.",
        "A change that nobody announced is the first suspect.",
    ),
    "history.parts": (
        "The GPUs' UUIDs and the NICs' GUIDs are those of the last run.",
        "A replaced part has not been through acceptance.",
    ),
    "history.cabling": (
        "Every cable leads where it did in the last run.",
        "Repairs are when cables get swapped.",
    ),
    "history.coverage": (
        "Every node has been benchmarked within 7 days.",
        "A node that is always busy is never tested.",
    ),
    "history.file": (
        "The history file can be read and written. This result appears only when it cannot.",
        "Without it every finding counts as new.",
    ),
}
