# The service, for KubeRay 1.6 or later. Replace each CHANGE-ME, and apply network-policy.yaml too.
# It has never been applied to a cluster. Its Secret is made apart, so that no file holds it:
#     kubectl create secret generic cityguard-env \
#         --from-literal=CITYGUARD_SECRET=… --from-literal=REDIS_PASSWORD=… \
#         --from-literal=AWS_REGION=… --from-literal=AWS_ACCESS_KEY_ID=… --from-literal=AWS_SECRET_ACCESS_KEY=…
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: cityguard
spec:
  excludeHeadPodFromServeSvc: true
  serveService: # KubeRay adds the selector, and moves it to the new cluster in an upgrade.
    metadata:
      name: cityguard
    spec:
      type: ClusterIP
      ports: [{name: serve, port: 8000}]
  serveConfigV2: |
    proxy_location: EveryNode
    http_options: {host: 0.0.0.0, port: 8000, request_timeout_s: 240}
    logging_config: {enable_access_log: false}
    applications:
      - name: cityguard
        import_path: cityguard_ray.serving.deployments:build
        args:
          gallery: s3://CHANGE-ME/gallery
          min_replicas: 2
          max_replicas: 8
          encoder_cpus: 2
          shard_replicas: 2
          shard_cpus: 0.5
  rayClusterConfig:
    rayVersion: 2.61.0
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    gcsFaultToleranceOptions:
      redisAddress: cityguard-redis:6379
      redisPassword:
        valueFrom:
          secretKeyRef: {name: cityguard-env, key: REDIS_PASSWORD}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        metadata:
          labels: {app.kubernetes.io/part-of: cityguard}
        spec:
          containers:
            - name: ray
              image: &image CHANGE-ME/cityguard:0.2.0
              envFrom: &secret [{secretRef: {name: cityguard-env}}]
              resources:
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: service
        replicas: 2
        minReplicas: 2
        maxReplicas: 8
        rayStartParams: {}
        template:
          metadata:
            labels: {app.kubernetes.io/part-of: cityguard, app.kubernetes.io/component: service}
          spec:
            terminationGracePeriodSeconds: 60
            topologySpreadConstraints:
              - maxSkew: 1
                topologyKey: kubernetes.io/hostname
                whenUnsatisfiable: DoNotSchedule
                labelSelector:
                  matchLabels: {app.kubernetes.io/part-of: cityguard, app.kubernetes.io/component: service}
            containers:
              - name: ray
                image: *image
                envFrom: *secret
                ports: [{name: serve, containerPort: 8000}]
                resources: # Room for one encoder and a copy of two shards, so no pod has both copies.
                  limits: {cpu: "3", memory: 12Gi}
                # A pod that cannot reach the store leaves the Service. It is restarted only if Ray
                # itself has stopped, so an outage of the database restarts nothing.
                readinessProbe:
                  httpGet: {path: /readyz, port: 8000}
                  periodSeconds: 2
                  timeoutSeconds: 2
                  failureThreshold: 2
                livenessProbe:
                  httpGet: {path: /api/local_raylet_healthz, port: 52365}
                  initialDelaySeconds: 30
                  periodSeconds: 5
                  timeoutSeconds: 5
                  failureThreshold: 120
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: cityguard
spec:
  minAvailable: 1
  selector:
    matchLabels: {app.kubernetes.io/part-of: cityguard, app.kubernetes.io/component: service}
---
# It holds the cluster's state for a new head, and no records.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: cityguard-redis
spec:
  serviceName: cityguard-redis
  selector:
    matchLabels: {app.kubernetes.io/name: cityguard-redis}
  template:
    metadata:
      labels: {app.kubernetes.io/name: cityguard-redis, app.kubernetes.io/part-of: cityguard}
    spec:
      containers:
        - name: redis
          image: redis:8.2
          args: [--appendonly, "yes", --requirepass, $(REDIS_PASSWORD)]
          env:
            - name: REDIS_PASSWORD
              valueFrom:
                secretKeyRef: {name: cityguard-env, key: REDIS_PASSWORD}
          volumeMounts: [{name: data, mountPath: /data}]
          resources:
            limits: {cpu: 500m, memory: 1Gi}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 2Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: cityguard-redis
spec:
  selector: {app.kubernetes.io/name: cityguard-redis}
  ports: [{port: 6379}]
