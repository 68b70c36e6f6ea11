groups:
  - name: gpulog-alerts
    rules:
      - alert: GpulogJobStalled
        expr: max without (ring) (gpulog_stalled) == 1
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.app }}{{ with $labels.rank }} rank {{ . }}{{ end }} on {{ $labels.instance }}
            has stalled
          description: "Its step has stopped, or a marked wait has stayed open. `gpulog status` on the node says where."

      - alert: GpulogJobDied
        expr: gpulog_producer_ended{outcome=~"died|failed|gpu_fault"} == 1 or gpulog:runs_failed:increase10m
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.app }}{{ with $labels.rank }} rank {{ . }}{{ end }} on {{ $labels.instance }}
            ended badly ({{ $labels.outcome }})
          description: "The last lines of its log give its last step, and its exit status or what it was doing."

      - alert: GpulogRankStraggling
        expr: >
          gpulog:work:ratio_to_run5m > 1.33
          and (gpulog:work:seconds_per_step5m * (1 - 1 / gpulog:work:ratio_to_run5m) * gpulog:steps:rate5m > 0.05)
          unless gpulog_stalled == 1
          or (
            gpulog:gpu_work:ratio_to_run5m > 1.33
            and (gpulog:gpu_work:ratio5m * (1 - 1 / gpulog:gpu_work:ratio_to_run5m) > 0.05)
          )
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.app }}{{ with $labels.rank }} rank {{ . }}{{ end }} on {{ $labels.instance }}
            takes {{ $value | printf "%.1f" }} times as long over its own work as the other ranks
          description: "Compare its kernel times with those of the other ranks."

      - alert: GpulogRankBehind
        expr: >
          (gpulog:progress < on (app, user, run) group_left max by (app, user, run) (gpulog:progress))
          and gpulog_stalled == 1
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.app }}{{ with $labels.rank }} rank {{ . }}{{ end }} on {{ $labels.instance }}
            has stalled behind the other ranks
          description: "If they have stalled too, they most likely wait for this one. Look here first."

      - alert: GpulogNonFiniteValues
        expr: sum without (kernel, record, field, ring) (gpulog:nonfinite:increase10m) > 0
        labels: {severity: critical}
        annotations:
          summary: >-
            {{ $labels.app }}{{ with $labels.rank }} rank {{ . }}{{ end }} on {{ $labels.instance }}
            wrote {{ $value | printf "%.0f" }} NaN or infinite values in 10 minutes
          description: "gpulog_first_nonfinite_step has the field and the step."

      - alert: GpulogChecksFailed
        expr: gpulog:checks_failed:increase10m > 0
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.app }}{{ with $labels.rank }} rank {{ . }}{{ end }} on {{ $labels.instance }}
            failed {{ $value | printf "%.0f" }} checks in 10 minutes
          description: "Its warnings file has the first few failures, with their values."

      - alert: GpulogRecordsLost
        expr: sum without (ring) (gpulog:records_lost:increase10m) > 0
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.app }}{{ with $labels.rank }} rank {{ . }}{{ end }} on {{ $labels.instance }}
            lost {{ $value | printf "%.0f" }} records ({{ $labels.reason }}) in 10 minutes
          description: "The log's `lost` lines name the cure."

      - alert: GpulogWritersWaiting
        expr: gpulog:writer_wait:ratio5m > 0.05
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.app }}{{ with $labels.rank }} rank {{ . }}{{ end }} on {{ $labels.instance }}
            spends {{ $value | humanizePercentage }} of its time waiting to log
          description: "It logs faster than the node can write. Raise its level, or mute lines with a rule."

      - alert: GpulogJobsHidden
        expr: gpulog_hidden_jobs > 0
        labels: {severity: warning}
        annotations:
          summary: >-
            gpulogd on {{ $labels.instance }} hides {{ $value }} jobs from Prometheus
          description: "No alert can fire for them. Add the scraper's user to http.readers, or give it a token."

      - alert: GpulogDaemonDown
        expr: up{job="gpulog"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: >-
            gpulogd on {{ $labels.instance }} cannot be scraped
          description: "Jobs there go on, and keep their records in files of their own. Run `gpulog doctor` on the node."
