# A lasting cluster for `cityguard submit`, for KubeRay 1.6 or later. Apply network-policy.yaml too.
# Never applied to a cluster. Replace CHANGE-ME; see docs/clusters.md.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: cityguard
spec:
  rayVersion: 2.61.0
  authOptions: {mode: token} # KubeRay keeps the token in a Secret of the cluster's name.
  enableInTreeAutoscaling: true
  headGroupSpec:
    serviceType: ClusterIP
    rayStartParams: {num-cpus: "0"}
    template:
      metadata: &member
        labels: {app.kubernetes.io/part-of: cityguard}
      spec:
        containers:
          - name: ray
            image: &image CHANGE-ME/cityguard:0.2.0
            resources:
              limits: {cpu: "4", memory: 16Gi}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 4
      rayStartParams: {}
      template:
        metadata: *member
        spec:
          containers:
            - name: ray
              image: *image
              resources:
                limits: {cpu: "7", memory: 28Gi, nvidia.com/gpu: "1"}
    - groupName: cpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 4
      rayStartParams: {}
      template:
        metadata: *member
        spec:
          containers:
            - name: ray
              image: *image
              resources:
                limits: {cpu: "14", memory: 48Gi}
