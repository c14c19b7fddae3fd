apiVersion: apps/v1
kind: Deployment
metadata:
  name: baton-router
spec:
  template:
    spec:
      # --drain-delay, the router's drain, and then the workers' exits.
      terminationGracePeriodSeconds: 180
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      initContainers:
        - name: download
          args: [--into=/served]
      containers:
        - name: baton
          command: [baton, up]
          # Ask for as many GPUs below as there are workers here.
          args:
            - "--host=::"
            - --http-port=8000
            - --grpc-port=50051
            - --probe-port=50053
            - --drain-delay=15
            - --prefill=1
            - --decode=1
          env:
            # `download` has used these: the model is a folder by now.
            - {name: BATON_REVISION, value: ""}
            - {name: BATON_DRAFT_REVISION, value: ""}
          resources:
            requests: {cpu: "8", memory: 48Gi, ephemeral-storage: 20Gi}
            limits: {memory: 48Gi, nvidia.com/gpu: "2"}
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: shm
          emptyDir: {medium: Memory, sizeLimit: 2Gi}
