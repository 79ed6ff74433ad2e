# Lets KServe serve models of the format "pyplex". See docs/reference/deploying.md.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: pyplex
spec:
  annotations:
    prometheus.kserve.io/port: "8080"
    prometheus.kserve.io/path: /metrics
  supportedModelFormats:
    - name: pyplex
      autoSelect: true
  protocolVersions:
    - v2
    - grpc-v2
  containers:
    - name: kserve-container
      # Build deploy/Dockerfile, push it to your registry, and name it here.
      image: pyplex:0.1.0
      args:
        - --model={{.Name}}=/mnt/models
        - --grpc-port=9000
        # One for each core below.
        - --interpreters=2
        # With no CPU limit, the default would share out all of the node's cores.
        - --compute-threads=1
        # Together these stay within Kubernetes' default grace period of 30 s.
        - --drain-delay=5
        - --drain-timeout=20
      # It names no port, since Knative allows only one. KServe takes 8080, unless an
      # InferenceService names 9000 for gRPC.
      readinessProbe:
        httpGet:
          path: /v2/health/ready
          port: 8080
        periodSeconds: 2
      livenessProbe:
        httpGet:
          path: /v2/health/live
          port: 8080
      resources:
        requests:
          cpu: "2"
          memory: 2Gi
        limits:
          memory: 2Gi
      securityContext:
        allowPrivilegeEscalation: false
        runAsNonRoot: true
        capabilities:
          drop: [ALL]
