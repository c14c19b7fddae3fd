# A small model on any cluster, with no GPU.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: baton

resources:
  - ../../base

images:
  - {name: baton, newTag: cpu}

configMapGenerator:
  - name: baton-settings
    behavior: merge
    literals:
      - BATON_DEVICE=cpu
      # Without a CPU limit, a worker would start one for each of the node's
      # cores. Its pool follows its memory limit.
      - BATON_THREADS=2
