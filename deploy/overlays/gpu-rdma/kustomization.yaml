# As gpu, with pages read over InfiniBand or RoCE. Its workers are the one
# exception to the restricted pod-security level: see worker.yaml.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: baton

resources:
  - ../gpu

images:
  - {name: baton, newTag: rdma}

patches:
  - path: worker.yaml
    target: {kind: Deployment, name: baton-(prefill|decode)}
  # Not even the baseline level allows IPC_LOCK.
  - patch: |
      apiVersion: v1
      kind: Namespace
      metadata:
        name: baton
        labels:
          pod-security.kubernetes.io/enforce: privileged

configMapGenerator:
  - name: baton-settings
    behavior: merge
    literals:
      # Refuse a pair by name, rather than serve over TCP unnoticed.
      - BATON_REQUIRE_LINK=rdma
