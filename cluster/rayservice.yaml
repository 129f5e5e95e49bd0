# For KubeRay 1.6 or later. docs/deploy.md says how to make the namespace, the image and the Secrets.
apiVersion: v1
kind: ConfigMap
metadata: {name: grammargate-node, namespace: grammargate}
data: # node.env, which says what each is for
  RAY_AUTH_MODE: "token"
  RAY_USAGE_STATS_ENABLED: "0"
  RAY_USAGE_STATS_REPORT_URL: "disabled://"
  VLLM_NO_USAGE_STATS: "1"
  HF_HUB_DISABLE_TELEMETRY: "1"
  RAY_SERVE_HTTP_PROXY_CALLBACK_IMPORT_PATH: "deployments.proxy.middleware"
  RAY_worker_niceness: "0"
  RAY_health_check_period_ms: "1000"
  RAY_health_check_timeout_ms: "3000"
---
apiVersion: ray.io/v1
kind: RayService
metadata: {name: grammargate, namespace: grammargate}
spec:
  rayClusterDeletionDelaySeconds: 600 # after an upgrade, for the old cluster's streams
  excludeHeadPodFromServeSvc: true
  serveConfigV2: |
    proxy_location: EveryNode
    http_options:
      host: 0.0.0.0
      port: 8000
      keep_alive_timeout_s: 90 # longer than a load balancer's idle timeout
    logging_config:
      log_level: WARNING
      enable_access_log: false
    applications:
      - name: grammargate
        route_prefix: /
        import_path: deployments.app:build
        # A change to `args` restarts every replica.
        args:
          models:
            - name: main
              flags: Qwen/Qwen3-8B --enable-auto-tool-choice --tool-call-parser hermes
              gpu: true
              replicas: {min: 2, max: 4}
          ingress_replicas: 2
          cache: {shards: 2}
          cpu_node_labels: {grammargate/tier: cpu}
        # A change to a `user_config` or `autoscaling_config` restarts nothing. Each replaces its counterpart in `args` whole.
        deployments:
          - name: ingress
            max_replicas_per_node: 1 # Serve only tries to spread them
            user_config:
              limits: {max_concurrent_requests: 1024}
              tenants:
                operator: {keys_env: GRAMMARGATE_OPERATOR_KEY, operator: true}
                app: {keys_env: GRAMMARGATE_APP_KEY}
          - name: cache
            user_config: {max_bytes: 1GiB}
          - name: compile
            autoscaling_config:
              min_replicas: 2
              max_replicas: 8
              target_ongoing_requests: 3
              metrics_interval_s: 1
              look_back_period_s: 3
              upscale_delay_s: 2
              downscale_delay_s: 60
              policy: {policy_function: "deployments.autoscaling:by_reported_load"}
  rayClusterConfig:
    rayVersion: "2.61.0"
    authOptions: {mode: token} # KubeRay makes the token, and gives it to every pod
    enableInTreeAutoscaling: true
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams: {node-ip-address: $POD_IP, object-store-memory: "268435456", num-cpus: "0"}
      labels: {grammargate/tier: head}
      template:
        metadata:
          labels: {app: grammargate}
        spec:
          securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
          containers:
            - name: ray
              image: grammargate:0.1.0
              env:
                - name: POD_IP
                  valueFrom: {fieldRef: {fieldPath: status.podIP}}
              envFrom:
                - configMapRef: {name: grammargate-node}
              resources:
                limits: {cpu: "2", memory: 8Gi}
              volumeMounts: [{name: shm, mountPath: /dev/shm}]
          volumes:
            - name: shm
              emptyDir: {medium: Memory, sizeLimit: 1Gi}
    workerGroupSpecs:
      - groupName: cpu
        replicas: 2
        minReplicas: 2
        maxReplicas: 4
        rayStartParams: {node-ip-address: $POD_IP, object-store-memory: "268435456"}
        labels: {grammargate/tier: cpu}
        template:
          metadata:
            labels: {app: grammargate}
          spec:
            securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
            containers:
              - name: ray
                image: grammargate:0.1.0
                env:
                  - name: POD_IP
                    valueFrom: {fieldRef: {fieldPath: status.podIP}}
                envFrom:
                  - configMapRef: {name: grammargate-node}
                  - secretRef: {name: grammargate-keys}
                resources:
                  limits: {cpu: "4", memory: 16Gi}
                volumeMounts: [{name: shm, mountPath: /dev/shm}]
            volumes:
              - name: shm
                emptyDir: {medium: Memory, sizeLimit: 1Gi}
      # /dev/shm holds Ray's object store, each replica's `store_bytes`, and the buffers of tensor parallelism.
      - groupName: gpu
        replicas: 2
        minReplicas: 2
        maxReplicas: 4
        rayStartParams: {node-ip-address: $POD_IP, object-store-memory: "268435456"}
        labels: {grammargate/tier: gpu}
        template:
          metadata:
            labels: {app: grammargate}
          spec:
            securityContext: {runAsNonRoot: true, runAsUser: 1000, fsGroup: 1000}
            tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
            containers:
              - name: ray
                image: grammargate:0.1.0
                env:
                  - name: POD_IP
                    valueFrom: {fieldRef: {fieldPath: status.podIP}}
                envFrom:
                  - configMapRef: {name: grammargate-node}
                  - secretRef: {name: grammargate-models, optional: true} # HF_TOKEN
                resources:
                  limits: {cpu: "8", memory: 48Gi, nvidia.com/gpu: "1"}
                volumeMounts: [{name: shm, mountPath: /dev/shm}]
            volumes:
              - name: shm
                emptyDir: {medium: Memory, sizeLimit: 8Gi}
---
# The one way in. /metrics and Serve's own /-/ routes are left out.
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: grammargate, namespace: grammargate}
spec:
  tls:
    - hosts: [llm.example.com]
      secretName: grammargate-tls
  rules:
    - host: llm.example.com
      http:
        paths:
          - path: /v1
            pathType: Prefix
            backend: {service: {name: grammargate-serve-svc, port: {number: 8000}}}
          - path: /tokenize
            pathType: Exact
            backend: {service: {name: grammargate-serve-svc, port: {number: 8000}}}
          - path: /detokenize
            pathType: Exact
            backend: {service: {name: grammargate-serve-svc, port: {number: 8000}}}
          - path: /health
            pathType: Exact
            backend: {service: {name: grammargate-serve-svc, port: {number: 8000}}}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: grammargate, namespace: grammargate}
spec:
  podSelector:
    matchLabels: {app: grammargate}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {app: grammargate}
    # Any pod may reach the proxy, which asks for a key.
    - from:
        - namespaceSelector: {}
      ports: [{port: 8000}]
    # KubeRay deploys through the dashboard.
    - from:
        - namespaceSelector: {}
          podSelector:
            matchLabels: {app.kubernetes.io/component: kuberay-operator}
      ports: [{port: 8265}]
