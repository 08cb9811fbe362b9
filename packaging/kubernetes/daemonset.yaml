# hsatop on every GPU node: metrics, and a flight recording in /var/lib/hsatop on the node.
# Whoever may exec into these pods is root on the nodes.
apiVersion: v1
kind: Namespace
metadata:
  name: hsatop
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: hsatop
  namespace: hsatop
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: hsatop
  template:
    metadata:
      labels:
        app.kubernetes.io/name: hsatop
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9489"
    spec:
      # The driver and the probes name a process by its pid on the node.
      hostPID: true
      automountServiceAccountToken: false
      # AMD's GPU operator sets this label. Change it to one that your GPU nodes have.
      nodeSelector:
        feature.node.kubernetes.io/amd-gpu: "true"
      tolerations:
        - key: amd.com/gpu
          operator: Exists
      # hsatop lists the GPUs once, and the GPU operator may load the driver long after boot.
      initContainers:
        - name: await-driver
          image: hsatop
          command: [sh, -c, 'until test -d /sys/class/kfd && ! grep -qsx coming /sys/module/amdgpu/initstate; do sleep 5; done']
      containers:
        - name: hsatop
          # Replace this, here and above, with the name under which you pushed the image.
          image: hsatop
          # The last run's recording may be what explains a reboot.
          command: [sh, -c, 'test ! -e flight.hsatop || mv -f flight.hsatop previous.hsatop; exec hsatop "$@"', sh]
          args: [serve, --listen, "0.0.0.0:9489", --output, flight.hsatop, --max-size, 1GiB]
          workingDir: /var/lib/hsatop
          # This also gives it /dev/kfd, without taking a GPU from the scheduler.
          securityContext:
            privileged: true
          ports:
            - name: metrics
              containerPort: 9489
          readinessProbe:
            httpGet:
              path: /metrics
              port: metrics
          resources:
            requests:
              cpu: 100m
              memory: 256Mi
            limits:
              memory: 2Gi
          volumeMounts:
            - name: recordings
              mountPath: /var/lib/hsatop
      volumes:
        - name: recordings
          hostPath:
            path: /var/lib/hsatop
            type: DirectoryOrCreate
