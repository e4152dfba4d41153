version: 1
policy: policy.yaml
encoder:
  model: classifier
  backend: vllm
  device: auto
  threads: 2
  calibration: calibration.json
  early_exit: true
  queue_characters: 16000000
  labels: {fine: safe, rude: hate}
  base_url: https://encoder.example/v1
  api_key_env: ENCODER_KEY
  window_characters: 1000
  timeout_ms: 10000.0
judges:
- model: judge
  name: judge
  backend: http
  base_url: https://judge.example/v1
  api_key_env: JUDGE_KEY
  format: chat
  prompt: label-1
  controversial: harmful
  device: auto
  options: {seed: 1}
  max_tokens: 16
  max_characters: 24000
  max_packets: 64
  max_concurrent: 32
  usd_per_million_input_tokens: 0.1
  usd_per_million_output_tokens: 0.4
panel:
  quorum: 1
  deadline_ms: 10000.0
  retries: 2
  stop_early: true
  batch_concurrency: 8
  breaker_failures: 5
  breaker_seconds: 10.0
  budget: {calls: 100, usd: 2.5, period_seconds: 3600.0, when_spent: encoder}
store: {url: 'rediss://store.example:6379/0', password_env: STORE_PASSWORD, size: 100000, seconds: 86400.0}
audit: {path: audit.jsonl, text: false, max_bytes: 100000000, keep: 3, fsync: false, when_failing: continue}
shadow_queue: 1000
proxy:
  upstreams:
  - url: https://llm.example/v1
    models: ['*']
    api_key_env: UPSTREAM_KEY
  api_keys_env: OUR_KEYS
  keys:
  - name: team
    key_env: TEAM_KEY
    policy: strict
    requests_per_minute: 60
    budget: {calls: 100, usd: 2.5, period_seconds: 3600.0, when_spent: encoder}
  policies: {base: base.yaml}
  metrics: keyed
  console: false
  on_block: refusal
  request_check: beside
  allow_routes: [GET /v1/files]
  max_body_bytes: 32000000
  max_open_requests: 1024
  upstream_timeout_seconds: 600.0
  drain_seconds: 30.0
