# What prefill and decode workers share.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  # Time for every router to find a new worker, and to link it, before an old
  # one goes. Cluster DNS may keep an answer for 30 s.
  minReadySeconds: 45
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    spec:
      initContainers:
        - name: download
          args: [--into=/served]
      containers:
        - name: baton
          args:
            - --host=$(POD_IP)
            - --advertise-address=$(POD_IP)
            - --port=50052
            - --metrics-port=9400
            # network-policy.yaml opens the same range.
            - --ucx-port-range=20000-20999
          env:
            - name: POD_IP
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: status.podIP}
          ports:
            - {name: grpc, containerPort: 50052}
            - {name: metrics, containerPort: 9400}
          # Half an hour to load the weights. No probe depends on a peer, so an
          # upgrade cannot wait for one.
          startupProbe:
            grpc: {port: 50052, service: baton.v1.Worker}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 900
          readinessProbe:
            grpc: {port: 50052, service: baton.v1.Worker}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 2
          livenessProbe:
            grpc: {port: 50052}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          resources:
            requests: {cpu: "1", memory: 4Gi}
            limits: {memory: 4Gi}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
      volumes:
        # UCX's and NCCL's segments outgrow a container's usual 64 MiB.
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: 1Gi}
