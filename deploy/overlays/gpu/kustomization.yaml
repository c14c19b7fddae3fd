# One NVIDIA GPU for each worker. Pages cross the pod network by TCP.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: baton

resources:
  - ../../base

images:
  - {name: baton, newTag: cuda}

patches:
  - path: worker.yaml
    target: {kind: Deployment, name: baton-(prefill|decode)}

configMapGenerator:
  - name: baton-settings
    behavior: merge
    literals:
      - BATON_MODEL=Qwen/Qwen3-8B
      # With `auto`, a worker that lost its GPU would serve from the CPU.
      - BATON_DEVICE=cuda
