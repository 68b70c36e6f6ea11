# promtool test rules alerts_test.yml
rule_files: [recording.yml, alerts.yml]
group_eval_order: [gpulog-recording, gpulog-alerts]

tests:
  - name: a stall fires until it ends
    interval: 1m
    input_series:
      - {series: 'gpulog_stalled{app="train", instance="n1", rank="1"}', values: '0 1 0'}
      - {series: 'gpulog_stalled{app="train", instance="n2", rank="2"}', values: '0 0 0'}
    alert_rule_test:
      - eval_time: 1m
        alertname: GpulogJobStalled
        exp_alerts:
          - exp_labels: {app: "train", instance: "n1", rank: "1", severity: "critical"}
            exp_annotations:
              summary: "train rank 1 on n1 has stalled"
              description: "Its step has stopped, or a marked wait has stayed open. `gpulog status` on the node says where."
      - {eval_time: 2m, alertname: GpulogJobStalled, exp_alerts: []}

  - name: a death fires and a clean exit does not
    interval: 1m
    input_series:
      - {series: 'gpulog_producer_ended{app="train", instance="n1", rank="1", outcome="died"}', values: '1'}
      - {series: 'gpulog_producer_ended{app="train", instance="n2", rank="2", outcome="closed"}', values: '1'}
    alert_rule_test:
      - eval_time: 0m
        alertname: GpulogJobDied
        exp_alerts:
          - exp_labels: {app: "train", instance: "n1", rank: "1", outcome: "died", severity: "critical"}
            exp_annotations:
              summary: "train rank 1 on n1 ended badly (died)"
              description: "The last lines of its log give its last step, and its exit status or what it was doing."

  - name: a death fires though the job was restarted between two scrapes
    interval: 1m
    input_series:
      - {series: 'gpulog_runs_failed_total{app="train", instance="n1", outcome="failed"}', values: '_ _ 1+0x20'}
    alert_rule_test:
      - eval_time: 2m
        alertname: GpulogJobDied
        exp_alerts:
          - exp_labels: {app: "train", instance: "n1", outcome: "failed", severity: "critical"}
            exp_annotations:
              summary: "train on n1 ended badly (failed)"
              description: "The last lines of its log give its last step, and its exit status or what it was doing."
      - {eval_time: 15m, alertname: GpulogJobDied, exp_alerts: []}

  - name: a slow rank fires and a finished one does not
    interval: 1m
    input_series:
      - {series: 'gpulog_step_duration_seconds_count{app="train", instance="n1", rank="1"}', values: '0+30x20'}
      - {series: 'gpulog_producer_info{app="train", instance="n1", rank="1", pid="9"}', values: '1+0x20'}
      - {series: 'gpulog_step_duration_seconds_count{app="train", instance="n2", rank="2"}', values: '0+60x20'}
      - {series: 'gpulog_producer_info{app="train", instance="n2", rank="2", pid="9"}', values: '1+0x20'}
      - {series: 'gpulog_step_duration_seconds_count{app="train", instance="n3", rank="3"}', values: '0+60x20'}
      - {series: 'gpulog_producer_info{app="train", instance="n3", rank="3", pid="9"}', values: '1+0x20'}
      - {series: 'gpulog_step_duration_seconds_count{app="train", instance="n4", rank="4"}', values: '0+0x20'}
      - {series: 'gpulog_producer_info{app="train", instance="n4", rank="4", pid="9"}', values: '0+0x20'}
      - {series: 'gpulog_step_duration_seconds_count{app="train", instance="n5", rank="5"}', values: '0+60x20'}
      - {series: 'gpulog_producer_info{app="train", instance="n5", rank="5", pid="9"}', values: '1+0x20'}
    alert_rule_test:
      - {eval_time: 3m, alertname: GpulogRankStraggling, exp_alerts: []}
      - eval_time: 15m
        alertname: GpulogRankStraggling
        exp_alerts:
          - exp_labels: {app: "train", instance: "n1", rank: "1", severity: "warning"}
            exp_annotations:
              summary: "train rank 1 on n1 takes 2.0 times as long over its own work as the other ranks"
              description: "Compare its kernel times with those of the other ranks."

  - name: ranks that step together are told apart by their work, unless it is a small part of the step
    interval: 1m
    input_series:
      - {series: 'gpulog_step_duration_seconds_count{app="train", instance="n0", rank="0"}', values: '0+60x20'}
      - {series: 'gpulog_producer_info{app="train", instance="n0", rank="0", pid="9"}', values: '1+0x20'}
      - {series: 'gpulog_kernel_duration_seconds_sum{app="train", instance="n0", rank="0", kernel="work"}', values: '0+20x20'}
      - {series: 'gpulog_step_duration_seconds_count{app="train", instance="n1", rank="1"}', values: '0+60x20'}
      - {series: 'gpulog_producer_info{app="train", instance="n1", rank="1", pid="9"}', values: '1+0x20'}
      - {series: 'gpulog_kernel_duration_seconds_sum{app="train", instance="n1", rank="1", kernel="work"}', values: '0+50x20'}
      - {series: 'gpulog_step_duration_seconds_count{app="light", instance="n2", rank="2"}', values: '0+60x20'}
      - {series: 'gpulog_producer_info{app="light", instance="n2", rank="2", pid="9"}', values: '1+0x20'}
      - {series: 'gpulog_step_duration_seconds_count{app="light", instance="n0", rank="0"}', values: '0+60x20'}
      - {series: 'gpulog_producer_info{app="light", instance="n0", rank="0", pid="9"}', values: '1+0x20'}
      - {series: 'gpulog_kernel_duration_seconds_sum{app="light", instance="n0", rank="0", kernel="work"}', values: '0+1x20'}
      - {series: 'gpulog_step_duration_seconds_count{app="light", instance="n1", rank="1"}', values: '0+60x20'}
      - {series: 'gpulog_producer_info{app="light", instance="n1", rank="1", pid="9"}', values: '1+0x20'}
      - {series: 'gpulog_kernel_duration_seconds_sum{app="light", instance="n1", rank="1", kernel="work"}', values: '0+3x20'}
    alert_rule_test:
      - eval_time: 15m
        alertname: GpulogRankStraggling
        exp_alerts:
          - exp_labels: {app: "train", instance: "n1", rank: "1", severity: "warning"}
            exp_annotations:
              summary: "train rank 1 on n1 takes 2.5 times as long over its own work as the other ranks"
              description: "Compare its kernel times with those of the other ranks."

  - name: ranks of an unmodified program are told apart by the work of their GPUs
    interval: 1m
    input_series:
      - {series: 'gpulog_gpu_work_seconds_total{app="train", instance="n0", rank="0"}', values: '0+25x20'}
      - {series: 'gpulog_producer_info{app="train", instance="n0", rank="0", pid="9"}', values: '1+0x20'}
      - {series: 'gpulog_gpu_work_seconds_total{app="train", instance="n1", rank="1"}', values: '0+50x20'}
      - {series: 'gpulog_producer_info{app="train", instance="n1", rank="1", pid="9"}', values: '1+0x20'}
      - {series: 'gpulog_gpu_work_seconds_total{app="light", instance="n0", rank="0"}', values: '0+1x20'}
      - {series: 'gpulog_producer_info{app="light", instance="n0", rank="0", pid="9"}', values: '1+0x20'}
      - {series: 'gpulog_gpu_work_seconds_total{app="light", instance="n1", rank="1"}', values: '0+2x20'}
      - {series: 'gpulog_producer_info{app="light", instance="n1", rank="1", pid="9"}', values: '1+0x20'}
    alert_rule_test:
      - eval_time: 15m
        alertname: GpulogRankStraggling
        exp_alerts:
          - exp_labels: {app: "train", instance: "n1", rank: "1", severity: "warning"}
            exp_annotations:
              summary: "train rank 1 on n1 takes 2.0 times as long over its own work as the other ranks"
              description: "Compare its kernel times with those of the other ranks."

  - name: of ranks that have all stalled in one step, the one that has not finished its work is behind
    interval: 1m
    input_series:
      - {series: 'gpulog_step{app="train", instance="n0", rank="0"}', values: '9+0x5'}
      - {series: 'gpulog_worked_step{app="train", instance="n0", rank="0"}', values: '9+0x5'}
      - {series: 'gpulog_stalled{app="train", instance="n0", rank="0"}', values: '0 0 1+0x3'}
      - {series: 'gpulog_producer_info{app="train", instance="n0", rank="0", pid="9"}', values: '1+0x5'}
      - {series: 'gpulog_step{app="train", instance="n1", rank="1"}', values: '9+0x5'}
      - {series: 'gpulog_worked_step{app="train", instance="n1", rank="1"}', values: '8+0x5'}
      - {series: 'gpulog_stalled{app="train", instance="n1", rank="1"}', values: '0 0 1+0x3'}
      - {series: 'gpulog_producer_info{app="train", instance="n1", rank="1", pid="9"}', values: '1+0x5'}
      - {series: 'gpulog_step{app="train", instance="n2", rank="2"}', values: '9+0x5'}
      - {series: 'gpulog_worked_step{app="train", instance="n2", rank="2"}', values: '9+0x5'}
      - {series: 'gpulog_stalled{app="train", instance="n2", rank="2"}', values: '0 0 1+0x3'}
      - {series: 'gpulog_producer_info{app="train", instance="n2", rank="2", pid="9"}', values: '1+0x5'}
    alert_rule_test:
      - {eval_time: 1m, alertname: GpulogRankBehind, exp_alerts: []}
      - eval_time: 4m
        alertname: GpulogRankBehind
        exp_alerts:
          - exp_labels: {app: "train", instance: "n1", rank: "1", severity: "warning"}
            exp_annotations:
              summary: "train rank 1 on n1 has stalled behind the other ranks"
              description: "If they have stalled too, they most likely wait for this one. Look here first."

  - name: a NaN before the first scrape fires for ten minutes
    interval: 1m
    input_series:
      - {series: 'gpulog_nonfinite_total{app="train", instance="n1", rank="1", field="loss"}', values: '3+0x20'}
      - {series: 'gpulog_nonfinite_total{app="train", instance="n2", rank="2", field="loss"}', values: '0+0x20'}
    alert_rule_test:
      - eval_time: 1m
        alertname: GpulogNonFiniteValues
        exp_alerts:
          - exp_labels: {app: "train", instance: "n1", rank: "1", severity: "critical"}
            exp_annotations:
              summary: "train rank 1 on n1 wrote 3 NaN or infinite values in 10 minutes"
              description: "gpulog_first_nonfinite_step has the field and the step."
      - {eval_time: 15m, alertname: GpulogNonFiniteValues, exp_alerts: []}

  - name: missed scrapes, few or many, do not bring an old NaN back
    interval: 1m
    input_series:
      - {series: 'gpulog_nonfinite_total{app="a", instance="n1"}', values: '7+0x29 stale 7+0x120'}
      - {series: 'gpulog_nonfinite_total{app="a", instance="n2"}', values: '7+0x29 stale _x89 7+0x30'}
      - {series: 'up{instance="n2"}', values: '1+0x29 0+0x89 1+0x30'}
    alert_rule_test:
      - {eval_time: 40m, alertname: GpulogNonFiniteValues, exp_alerts: []}
      - {eval_time: 121m, alertname: GpulogNonFiniteValues, exp_alerts: []}
      - {eval_time: 129m, alertname: GpulogNonFiniteValues, exp_alerts: []}

  - name: a rerun that fails at once fires again
    interval: 1m
    input_series:
      - {series: 'gpulog_checks_failed_total{app="a", instance="n1"}', values: '7+0x5 stale _x23 7+0x5'}
      - {series: 'up{instance="n1"}', values: '1+0x40'}
    alert_rule_test:
      - eval_time: 31m
        alertname: GpulogChecksFailed
        exp_alerts:
          - exp_labels: {app: "a", instance: "n1", severity: "warning"}
            exp_annotations:
              summary: "a on n1 failed 7 checks in 10 minutes"
              description: "Its warnings file has the first few failures, with their values."

  - name: a scraper that is not shown every job is told
    input_series:
      - {series: 'gpulog_hidden_jobs{instance="n1"}', values: '3'}
      - {series: 'gpulog_hidden_jobs{instance="n2"}', values: '0'}
    alert_rule_test:
      - eval_time: 0m
        alertname: GpulogJobsHidden
        exp_alerts:
          - exp_labels: {instance: "n1", severity: "warning"}
            exp_annotations:
              summary: "gpulogd on n1 hides 3 jobs from Prometheus"
              description: "No alert can fire for them. Add the scraper's user to http.readers, or give it a token."

  - name: checks that fail late in a job fire
    interval: 1m
    input_series:
      - {series: 'gpulog_checks_failed_total{app="train", instance="n1", rank="1"}', values: '0+0x20 7+0x5'}
    alert_rule_test:
      - {eval_time: 19m, alertname: GpulogChecksFailed, exp_alerts: []}
      - eval_time: 23m
        alertname: GpulogChecksFailed
        exp_alerts:
          - exp_labels: {app: "train", instance: "n1", rank: "1", severity: "warning"}
            exp_annotations:
              summary: "train rank 1 on n1 failed 7 checks in 10 minutes"
              description: "Its warnings file has the first few failures, with their values."

  - name: a loss fires with its reason
    interval: 1m
    input_series:
      - {series: 'gpulog_records_lost_total{app="train", instance="n1", rank="1", reason="ring_full"}', values: '0 40'}
      - {series: 'gpulog_records_lost_total{app="train", instance="n1", rank="1", reason="replaced"}', values: '0 0'}
    alert_rule_test:
      - eval_time: 1m
        alertname: GpulogRecordsLost
        exp_alerts:
          - exp_labels: {app: "train", instance: "n1", rank: "1", reason: "ring_full", severity: "warning"}
            exp_annotations:
              summary: "train rank 1 on n1 lost 40 records (ring_full) in 10 minutes"
              description: "The log's `lost` lines name the cure."

  - name: steady waiting fires and a little does not
    interval: 1m
    input_series:
      - {series: 'gpulog_writer_wait_seconds_total{app="train", instance="n1", rank="1"}', values: '0+15x20'}
      - {series: 'gpulog_writer_wait_seconds_total{app="train", instance="n2", rank="2"}', values: '0+1x20'}
    alert_rule_test:
      - eval_time: 15m
        alertname: GpulogWritersWaiting
        exp_alerts:
          - exp_labels: {app: "train", instance: "n1", rank: "1", severity: "warning"}
            exp_annotations:
              summary: "train rank 1 on n1 spends 25% of its time waiting to log"
              description: "It logs faster than the node can write. Raise its level, or mute lines with a rule."

  - name: a daemon that stays down fires and a restart does not
    interval: 1m
    input_series:
      - {series: 'up{job="gpulog", instance="n1"}', values: '1 0 0 0 0'}
      - {series: 'up{job="gpulog", instance="n2"}', values: '1 1 1 0 1'}
    alert_rule_test:
      - eval_time: 3m
        alertname: GpulogDaemonDown
        exp_alerts:
          - exp_labels: {job: "gpulog", instance: "n1", severity: "critical"}
            exp_annotations:
              summary: "gpulogd on n1 cannot be scraped"
              description: "Jobs there go on, and keep their records in files of their own. Run `gpulog doctor` on the node."
