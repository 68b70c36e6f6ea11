# One gpulogd on each node. List the nodes in nodes.yml, or use your own service discovery.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - recording.yml
  - alerts.yml

scrape_configs:
  - job_name: gpulog
    file_sd_configs:
      - files: [nodes.yml]
