# One job on a cluster of its own, which is deleted afterwards. It is for KubeRay 1.6 or later, and
# has never been applied. Replace each CHANGE-ME. service.yaml describes the Secret.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: cityguard-adapt
spec:
  entrypoint: cityguard adapt s3://CHANGE-ME/tracks --out s3://CHANGE-ME/site --resume
  submissionMode: HTTPMode
  backoffLimit: 2 # A new attempt goes on from the last checkpoint.
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        metadata: &member
          labels: {app.kubernetes.io/part-of: cityguard}
        spec:
          containers:
            - name: ray
              image: &image CHANGE-ME/cityguard:0.2.0
              envFrom: &secret [{secretRef: {name: cityguard-env}}]
              resources:
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 1
        minReplicas: 1
        maxReplicas: 1
        rayStartParams: {}
        template:
          metadata: *member
          spec:
            containers:
              - name: ray
                image: *image
                envFrom: *secret
                resources:
                  limits: {cpu: "7", memory: 28Gi, nvidia.com/gpu: "1"}
