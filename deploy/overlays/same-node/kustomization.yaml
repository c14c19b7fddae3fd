# Keeps CUDA IPC, which needs both workers in one PID namespace and each able to
# see the other's GPU. The device plugin gives a GPU to a single container, so
# here one container runs `baton up`: a router, a prefill and a decode worker.
# Each replica is a whole server.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: baton

resources:
  - ../gpu

patches:
  - path: server.yaml
  - patch: |
      $patch: delete
      apiVersion: v1
      kind: Any
      metadata: {name: any}
    target:
      labelSelector: app.kubernetes.io/component in (prefill, decode)
  - patch: |
      $patch: delete
      apiVersion: networking.k8s.io/v1
      kind: NetworkPolicy
      metadata: {name: baton-workers}

configMapGenerator:
  - name: baton-settings
    behavior: merge
    literals:
      - BATON_REQUIRE_LINK=cuda_ipc
