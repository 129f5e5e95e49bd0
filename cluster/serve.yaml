# serve deploy cluster/serve.yaml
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
