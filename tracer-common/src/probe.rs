//! What the eBPF programs and their loader share: map keys, map values and ring records.
