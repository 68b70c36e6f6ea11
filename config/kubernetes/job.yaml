# A job of two ranks. The downward API gives gpulog their labels.
apiVersion: batch/v1
kind: Job
metadata:
  name: gpulog-demo
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    spec:
      restartPolicy: Never
      containers:
        - name: demo
          image: gpulog:0.1.0
          command: [gpulog, demo, --steps, "30000", --rate, "100"]
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            - name: RANK
              valueFrom: {fieldRef: {fieldPath: "metadata.annotations['batch.kubernetes.io/job-completion-index']"}}
            - name: JOB_NAME
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['job-name']"}}
            - name: GPULOG_LABELS
              value: run=$(JOB_NAME)
          resources:
            limits: {nvidia.com/gpu: 1}
          volumeMounts:
            # The directory, since the socket is made anew at each start. Read-only, so that the job cannot replace it.
            - {name: gpulog, mountPath: /run/gpulog, readOnly: true}
      volumes:
        - name: gpulog
          hostPath: {path: /run/gpulog, type: DirectoryOrCreate}
