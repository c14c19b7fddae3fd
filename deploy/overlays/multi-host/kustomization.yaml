# Workers that span nodes. The cluster needs the LeaderWorkerSet controller.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: baton

resources:
  - ../gpu

components:
  - ../../components/shared-models
  - ../../components/multi-host

patches:
  - patch: |
      - {op: replace, path: /spec/resources/requests/storage, value: 1Ti}
    target: {kind: PersistentVolumeClaim, name: baton-models}

configMapGenerator:
  - name: baton-settings
    behavior: merge
    literals:
      - BATON_MODEL=deepseek-ai/DeepSeek-V3.2
      - BATON_DP_ATTENTION=true
