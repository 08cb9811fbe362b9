# Run with: promtool test rules hsatop.rules.test.yml
rule_files:
  - hsatop.rules.yml
tests:
  - name: a long stall alerts, and a slow kernel does not
    interval: 1m
    input_series:
      - series: hsatop_process_queue_stalled_seconds{instance="n1", pid="7", comm="train"}
        values: 0 60 120 180
      - series: hsatop_process_queue_stalled_seconds{instance="n1", pid="8", comm="solver"}
        values: 20 50 10 40
    alert_rule_test:
      - eval_time: 3m
        alertname: GpuQueueStalled
        exp_alerts:
          - exp_labels: { severity: critical, instance: n1, pid: "7", comm: train }
            exp_annotations:
              summary: A queue of train (7) on n1 has stood still for 3m 0s.

  - name: the rank that lags is named, and not one that waits with fewer launched, nor a healthy job
    interval: 1m
    input_series:
      - series: hsatop_collectives_launched_total{instance="n1", pid="7", communicator="ab", rank="0", operation="all_reduce"}
        values: 43 43 43
      - series: hsatop_communicator_waiting_seconds{instance="n1", pid="7", communicator="ab", rank="0"}
        values: 0 60 120
      - series: hsatop_collectives_launched_total{instance="n1", pid="8", communicator="ab", rank="1", operation="all_reduce"}
        values: 42 42 42
      - series: hsatop_communicator_waiting_seconds{instance="n1", pid="8", communicator="ab", rank="1"}
        values: 0 50 110
      - series: hsatop_collectives_launched_total{instance="n2", pid="7", communicator="ab", rank="2", operation="all_reduce"}
        values: 41 41 41
      - series: hsatop_communicator_waiting_seconds{instance="n2", pid="7", communicator="ab", rank="2"}
        values: 0 0 0
      - series: hsatop_collectives_launched_total{instance="n1", pid="9", communicator="cd", rank="0", operation="all_reduce"}
        values: 10 20 30
      - series: hsatop_communicator_waiting_seconds{instance="n1", pid="9", communicator="cd", rank="0"}
        values: 0 0 0.1
      - series: hsatop_collectives_launched_total{instance="n2", pid="9", communicator="cd", rank="1", operation="all_reduce"}
        values: 8 18 28
      - series: hsatop_communicator_waiting_seconds{instance="n2", pid="9", communicator="cd", rank="1"}
        values: 0 0 0
    alert_rule_test:
      - eval_time: 2m
        alertname: RankLags
        exp_alerts:
          - exp_labels: { severity: critical, instance: n2, pid: "7", communicator: ab, rank: "2", operation: all_reduce }
            exp_annotations:
              summary: Rank 2 (7) on n2 has not entered the all_reduce that other ranks have waited in for over a minute.

  - name: lasting growth alerts, and a warm-up does not
    interval: 1m
    input_series:
      - series: hsatop_findings{instance="n1", pid="7", comm="train", kind="leak"}
        values: 1+0x20
      - series: hsatop_findings{instance="n1", pid="8", comm="server", kind="leak"}
        values: 1+0x4 stale
    alert_rule_test:
      - eval_time: 16m
        alertname: GpuMemoryLeak
        exp_alerts:
          - exp_labels: { severity: warning, instance: n1, pid: "7", comm: train, kind: leak }
            exp_annotations:
              summary: The memory of train (7) on n1 keeps growing.

  - name: the first fault alerts, and an old reset does not
    interval: 1m
    input_series:
      - series: hsatop_findings{instance="n1", pid="7", comm="train", kind="fault"}
        values: _x19 1 1
      - series: hsatop_gpu_events_total{instance="n1", gpu="0", event="vm_fault"}
        values: _x19 1 1
      - series: hsatop_gpu_events_total{instance="n1", gpu="1", event="reset"}
        values: 1+0x20
      # The scrape of ten minutes ago failed.
      - series: hsatop_gpu_events_total{instance="n2", gpu="0", event="reset"}
        values: 1+0x9 stale 1+0x9
      - series: up{instance="n2"}
        values: 1+0x9 0 1+0x9
      # The first reset came while scrapes were failing.
      - series: hsatop_gpu_events_total{instance="n4", gpu="0", event="reset"}
        values: _x19 1 1
      - series: up{instance="n4"}
        values: 0+0x18 1 1
      # hsatop has restarted since the first reset.
      - series: hsatop_gpu_events_total{instance="n3", gpu="0", event="reset"}
        values: 1 1 stale _x16 1 1
    alert_rule_test:
      - eval_time: 20m
        alertname: GpuFault
        exp_alerts:
          - exp_labels: { severity: critical, instance: n1, pid: "7", comm: train, kind: fault }
            exp_annotations:
              summary: train (7) on n1 had a GPU fault.
      - eval_time: 20m
        alertname: GpuFaultOrReset
        exp_alerts:
          - exp_labels: { severity: critical, instance: n1, gpu: "0", event: vm_fault }
            exp_annotations:
              summary: The driver reported a vm_fault on GPU 0 of n1.
          - exp_labels: { severity: critical, instance: n3, gpu: "0", event: reset }
            exp_annotations:
              summary: The driver reported a reset on GPU 0 of n3.
          - exp_labels: { severity: critical, instance: n4, gpu: "0", event: reset }
            exp_annotations:
              summary: The driver reported a reset on GPU 0 of n4.

  - name: figures that stop changing alert
    interval: 1m
    input_series:
      - series: hsatop_snapshot_timestamp_seconds{instance="n1"}
        values: 0+60x6
      - series: hsatop_snapshot_timestamp_seconds{instance="n2"}
        values: 0+0x6
    alert_rule_test:
      - eval_time: 6m
        alertname: HsatopStale
        exp_alerts:
          - exp_labels: { severity: warning, instance: n2 }
            exp_annotations:
              summary: hsatop on n2 answers with old figures, so the other alerts are blind.

  - name: a node without GPUs alerts
    interval: 1m
    input_series:
      - series: hsatop_snapshot_timestamp_seconds{instance="n1"}
        values: 0+60x12
      - series: hsatop_gpu_info{instance="n1", gpu="0"}
        values: 1x12
      - series: hsatop_snapshot_timestamp_seconds{instance="n2"}
        values: 0+60x12
    alert_rule_test:
      - eval_time: 12m
        alertname: HsatopSeesNoGpu
        exp_alerts:
          - exp_labels: { severity: warning, instance: n2 }
            exp_annotations:
              summary: hsatop on n2 lists no GPU, so it cannot report faults or resets.
