# One gpulogd on each GPU node. It requests no GPU and sees none, so jobs share their rings with it as memfds.
apiVersion: v1
kind: ConfigMap
metadata:
  name: gpulogd
data:
  gpulogd.toml: |
    socket = "/run/gpulog/gpulog.sock"
    # Inside this pod only: it goes by uids, which any container can choose.
    control_socket = "/run/gpulog-control/gpulog.sock"
    cuda_ipc = false
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: gpulogd
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: gpulogd}
  template:
    metadata:
      labels: {app.kubernetes.io/name: gpulogd}
    spec:
      automountServiceAccountToken: false
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      containers:
        - name: gpulogd
          image: gpulog:0.1.0  # Built from Containerfile; put your registry in front.
          # The brackets suit an IPv6 address, and do an IPv4 one no harm. Lines go to the pod's log.
          command: [gpulogd, --config, /etc/gpulogd/gpulogd.toml, --listen, "[$(POD_IP)]:19410"]
          env:
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
          ports:
            - {name: metrics, containerPort: 19410}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 30
          resources:
            requests: {cpu: 100m, memory: 128Mi}
          securityContext:
            # Root, since the kubelet makes the host directory for root, but with no capability.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: socket, mountPath: /run/gpulog}
            - {name: control, mountPath: /run/gpulog-control}
            - {name: config, mountPath: /etc/gpulogd}
      volumes:
        - name: socket
          hostPath: {path: /run/gpulog, type: DirectoryOrCreate}
        - name: control
          emptyDir: {}
        - name: config
          configMap: {name: gpulogd}
