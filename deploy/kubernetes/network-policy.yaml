# Only CityGuard's own pods and KubeRay's operator may connect to its pods, except to the service's
# port. `kubectl port-forward` still works.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: cityguard
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/part-of: cityguard}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app.kubernetes.io/part-of: cityguard}
    - from:
        - namespaceSelector: {} # As Helm labels the operator.
          podSelector:
            matchLabels: {app.kubernetes.io/name: kuberay-operator}
        - namespaceSelector: {} # As Kustomize does.
          podSelector:
            matchLabels: {app.kubernetes.io/name: kuberay, app.kubernetes.io/component: kuberay-operator}
      ports: [{port: 8265}, {port: 8000}]
    - from: # Give this label to the namespaces of your TLS ingress and of Prometheus.
        - namespaceSelector:
            matchLabels: {cityguard/client: "true"}
      ports: [{port: 8000}]
