groups:
  - name: gpulog-recording
    rules:
      - record: gpulog:steps:rate5m
        expr: >
          rate(gpulog_step_duration_seconds_count[5m])
          and ignoring (pid, transport, ring) gpulog_producer_info == 1

      # Ranks that wait for each other all step at one rate, so only a timer named work tells them apart.
      # If no rank of a run has one, the whole step counts as work.
      - record: gpulog:work:seconds_per_step5m
        expr: >
          sum without (kernel) (rate(gpulog_kernel_duration_seconds_sum{kernel="work"}[5m]))
            / (gpulog:steps:rate5m{rank!="", ring=""} > 0)
          or (
            1 / (gpulog:steps:rate5m{rank!="", ring=""} > 0)
            unless on (app, user, run) gpulog_kernel_duration_seconds_sum{kernel="work"}
          )
      # Against the lower median, so that one slow rank of two stands out as well.
      - record: gpulog:work:ratio_to_run5m
        expr: >
          gpulog:work:seconds_per_step5m
          / on (app, user, run) group_left max by (app, user, run) (
            gpulog:work:seconds_per_step5m
            <= on (app, user, run) group_left 1.000001 * quantile by (app, user, run) (0.5, gpulog:work:seconds_per_step5m)
          )
      # The same from `gpulog run --kernels`, for a run with no such timer: the share of time that a rank's GPU works.
      - record: gpulog:gpu_work:ratio5m
        expr: >
          (rate(gpulog_gpu_work_seconds_total{rank!=""}[5m]) > 0)
          and ignoring (pid, transport) gpulog_producer_info == 1
          unless on (app, user, run) gpulog_kernel_duration_seconds_sum{kernel="work"}
      - record: gpulog:gpu_work:ratio_to_run5m
        expr: >
          gpulog:gpu_work:ratio5m
          / on (app, user, run) group_left max by (app, user, run) (
            gpulog:gpu_work:ratio5m
            <= on (app, user, run) group_left 1.000001 * quantile by (app, user, run) (0.5, gpulog:gpu_work:ratio5m)
          )
      # It grows when a rank begins a step, and again when its work in that step has ended.
      - record: gpulog:progress
        expr: >
          (gpulog_step{rank!="", ring=""} + gpulog_worked_step or gpulog_step{rank!="", ring=""} + 0)
          and ignoring (pid, transport) gpulog_producer_info == 1

      - record: gpulog:writer_wait:ratio5m
        expr: sum without (ring) (rate(gpulog_writer_wait_seconds_total[5m]))

      # increase() misses what a counter had at its first scrape, which is all of it for a job that fails at once. So a
      # series that was absent ten minutes ago counts in full, unless it was absent because a scrape was missed.
      - record: gpulog:nonfinite:increase10m
        expr: >
          (
            (
              gpulog_nonfinite_total unless gpulog_nonfinite_total offset 10m
              unless (last_over_time(gpulog_nonfinite_total[1h] offset 10m) unless on (job, instance) up offset 10m == 1)
              unless on (job, instance) up offset 10m == 0
            )
            or increase(gpulog_nonfinite_total[10m])
          ) > 0
      - record: gpulog:checks_failed:increase10m
        expr: >
          (
            (
              gpulog_checks_failed_total unless gpulog_checks_failed_total offset 10m
              unless (last_over_time(gpulog_checks_failed_total[1h] offset 10m) unless on (job, instance) up offset 10m == 1)
              unless on (job, instance) up offset 10m == 0
            )
            or increase(gpulog_checks_failed_total[10m])
          ) > 0
      - record: gpulog:records_lost:increase10m
        expr: >
          (
            (
              gpulog_records_lost_total unless gpulog_records_lost_total offset 10m
              unless (last_over_time(gpulog_records_lost_total[1h] offset 10m) unless on (job, instance) up offset 10m == 1)
              unless on (job, instance) up offset 10m == 0
            )
            or increase(gpulog_records_lost_total[10m])
          ) > 0
      - record: gpulog:runs_failed:increase10m
        expr: >
          (
            (
              gpulog_runs_failed_total unless gpulog_runs_failed_total offset 10m
              unless (last_over_time(gpulog_runs_failed_total[1h] offset 10m) unless on (job, instance) up offset 10m == 1)
              unless on (job, instance) up offset 10m == 0
            )
            or increase(gpulog_runs_failed_total[10m])
          ) > 0
