# For the Prometheus Operator.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: gpulogd
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: gpulogd}
  podMetricsEndpoints:
    - port: metrics
      interval: 15s
      relabelings:
        # The alerts expect this job name, and are easier to read with the node as the instance.
        - {targetLabel: job, replacement: gpulog}
        - {targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_node_name]}
