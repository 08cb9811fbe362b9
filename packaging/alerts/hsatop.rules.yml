# Prometheus alerts for `hsatop serve`. Add this file to `rule_files`.
groups:
  - name: hsatop
    rules:
      - alert: GpuQueueStalled
        expr: hsatop_process_queue_stalled_seconds > 120
        labels:
          severity: critical
        annotations:
          summary: >-
            A queue of {{ $labels.comm }} ({{ $labels.pid }}) on {{ $labels.instance }}
            has stood still for {{ $value | humanizeDuration }}.

      # A rank that is itself waiting, in this communicator or another, is a victim.
      - alert: RankLags
        expr: >-
          hsatop_collectives_launched_total
            < on (communicator, operation) group_left
            max by (communicator, operation) (hsatop_collectives_launched_total)
          and on (communicator) (hsatop_communicator_waiting_seconds > 60)
          unless on (instance, pid) (hsatop_communicator_waiting_seconds > 0)
        labels:
          severity: critical
        annotations:
          summary: >-
            Rank {{ $labels.rank }} ({{ $labels.pid }}) on {{ $labels.instance }} has not entered
            the {{ $labels.operation }} that other ranks have waited in for over a minute.

      # A job that is filling its caches grows too, but not for this long.
      - alert: GpuMemoryLeak
        expr: hsatop_findings{kind="leak"} > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: >-
            The memory of {{ $labels.comm }} ({{ $labels.pid }}) on {{ $labels.instance }}
            keeps growing.

      - alert: GpuFault
        expr: hsatop_findings{kind="fault", pid!=""} > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.comm }} ({{ $labels.pid }}) on {{ $labels.instance }} had a GPU fault."

      # A series appears with its first event, which increase() alone would miss. A failed scrape
      # also makes it vanish for a moment, after which it is new only if the last day lacks it.
      - alert: GpuFaultOrReset
        expr: >-
          increase(hsatop_gpu_events_total{event=~"reset|vm_fault"}[10m]) > 0
          or (hsatop_gpu_events_total{event=~"reset|vm_fault"}
            unless hsatop_gpu_events_total offset 10m
            unless on (job, instance) (up offset 10m == 0))
          or (hsatop_gpu_events_total{event=~"reset|vm_fault"}
            unless last_over_time(hsatop_gpu_events_total[1d] offset 10m))
        labels:
          severity: critical
        annotations:
          summary: The driver reported a {{ $labels.event }} on GPU {{ $labels.gpu }} of {{ $labels.instance }}.

      - alert: HsatopStale
        expr: timestamp(hsatop_snapshot_timestamp_seconds) - hsatop_snapshot_timestamp_seconds > 120
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: hsatop on {{ $labels.instance }} answers with old figures, so the other alerts are blind.

      - alert: HsatopSeesNoGpu
        expr: hsatop_snapshot_timestamp_seconds unless on (job, instance) hsatop_gpu_info
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: hsatop on {{ $labels.instance }} lists no GPU, so it cannot report faults or resets.
