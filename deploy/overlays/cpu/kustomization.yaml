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
      # By default a worker has a thread for each of the node's cores.
      - BATON_THREADS=2
