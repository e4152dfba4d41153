# The public surface of release 0.1.0, as tests/public_surface.py describes it.
extras: [local, train, gpu, ray, redis, vllm, litellm, dev]
entry points of scripts: ["guardrail = guardrail_adapters.cli.main:main"]
entry points of guardrail.commands: ["bench = guardrail_benchmarks.cli:app"]
guardrail:
  [ConfigError, Decision, Guard, GuardrailError, InputError, InputTooLargeError, OverloadedError,
   TrainingError]
guardrail.ConfigError: [is GuardrailError, is ValueError, is Exception]
guardrail.Decision.apply(): [1 messages required]
guardrail.Decision: [blocked]
guardrail.Decision fields:
  [schema_version, schema_version=1, id required, stage required, stage=request, stage=response,
   action required, action=allow, action=flag, action=redact, action=block, status required,
   status=ok, status=degraded, route required, route=rules, route=encoder, route=judges,
   score required, agreement required, escalation required, escalation=multi_turn,
   escalation=low_agreement, escalation=uncertain, escalation=unfamiliar, rules required,
   matched required, categories required, votes required, coverage required, coverage=checked,
   coverage=context, coverage=skipped, coverage=failed, failures required, refusal required,
   redactions required, policy_digest required, packet_digest required, encoder required,
   timings required, cost required, shadow]
guardrail.Decision fields/votes:
  [judge required, verdict, verdict=safe, verdict=harmful, failure, skipped, probability,
   categories, prompt, stored, input_tokens, output_tokens, cost_usd]
guardrail.Decision fields/redactions:
  [rule required, part required, start required, end required, replacement required]
guardrail.Decision fields/timings: [rules_ms, encoder_ms, judges_ms, total_ms]
guardrail.Decision fields/cost: [input_tokens, output_tokens, usd]
guardrail.Decision fields/shadow:
  [action required, action=allow, action=flag, action=redact, action=block, rules required,
   matched required]
guardrail.Guard.__init__():
  ["*policy='default'", "*encoder='default'", "*judges=()", "*panel=None", "*store='memory'",
   "*audit=None", "*shadow_queue=1000"]
guardrail.Guard.from_file(): [1 path required]
guardrail.Guard.reload_policy(): []
guardrail.Guard.check(): [1 messages required]
guardrail.Guard.acheck(): [async, 1 messages required]
guardrail.Guard.check_many(): [1 conversations required]
guardrail.Guard.check_each(): [1 conversations required]
guardrail.Guard.close(): []
guardrail.Guard.__enter__(): []
guardrail.Guard.__exit__(): ["*args"]
guardrail.Guard: [policy, digest]
guardrail.GuardrailError: [is Exception]
guardrail.InputError: [is GuardrailError, is ValueError, is Exception]
guardrail.InputTooLargeError: [is InputError, is GuardrailError, is ValueError, is Exception]
guardrail.OverloadedError: [is GuardrailError, is Exception]
guardrail.TrainingError: [is GuardrailError, is Exception]
guardrail_adapters: [BlockedError, guarded, last_decision, wrap]
guardrail_adapters.BlockedError.__init__(): [1 decision required]
guardrail_adapters.BlockedError: [is GuardrailError, is Exception]
guardrail_adapters.guarded():
  [1 guard required, "*request=None", "*on_block='refusal'", "*on_decision=None"]
guardrail_adapters.last_decision(): []
guardrail_adapters.wrap():
  [1 client required, 2 guard required, "*on_block='refusal'", "*on_decision=None",
   "*allow_routes=()"]
guardrail_policies: [PRESETS, Policy, load_policy]
guardrail_policies.PRESETS: [default, strict, permissive, customer-support]
guardrail_policies.Policy.without_shadow(): []
guardrail_policies.Policy.digest(): []
guardrail_policies.Policy: [enforced_rules, has_shadow]
guardrail_policies.Policy fields:
  [version, version=1, mode, mode=enforce, mode=shadow, refusal, on_error, on_error=allow,
   on_error=flag, on_error=block, sensitivity, sensitivity=low, sensitivity=normal,
   sensitivity=high, routing, streaming, streaming=segments, streaming=eager, streaming=hold,
   rubric, allowed_tools, rules]
guardrail_policies.Policy fields/routing:
  [multi_turn, multi_turn=always, multi_turn=suspicious, multi_turn=never, low_agreement,
   uncertain, unfamiliar]
guardrail_policies.Policy fields/rules:
  [id required, match required, action required, action=allow, action=flag, action=redact,
   action=block, stage, stage=request, stage=tool_result, stage=response, stage=tool_call,
   stage=reasoning, refusal, replacement, mode, mode=enforce, mode=shadow]
guardrail_policies.Policy fields/rules/match:
  [pattern, words, case_sensitive, pii, pii=email, pii=phone, pii=card, pii=iban, secret,
   secret=any, secret=private_key, secret=aws, secret=github, secret=gitlab, secret=openai,
   secret=anthropic, secret=google, secret=slack, secret=stripe, secret=huggingface, secret=jwt,
   secret=bearer, secret=url_password, verdict, verdict=harmful, score, category, category=hate,
   category=violence, category=self_harm, category=sexual, category=crime, category=cyber,
   category=privacy, category=misinformation, votes]
guardrail_policies.load_policy(): [1 source required]
guardrail_adapters.integrations.langchain: [GuardrailMiddleware]
guardrail_adapters.integrations.langchain.GuardrailMiddleware.__init__():
  [1 guard required, "*on_block='refusal'", "*on_decision=None"]
guardrail_adapters.integrations.langchain.GuardrailMiddleware.wrap_model_call():
  [1 request required, 2 handler required]
guardrail_adapters.integrations.langchain.GuardrailMiddleware.awrap_model_call():
  [async, 1 request required, 2 handler required]
guardrail_adapters.integrations.openai_agents: [input_guardrail, output_guardrail]
guardrail_adapters.integrations.openai_agents.input_guardrail(): [1 guard required]
guardrail_adapters.integrations.openai_agents.output_guardrail(): [1 guard required]
guardrail_adapters.integrations.litellm.Guardrail.__init__():
  [1 guardrail_config=None, 2 allow_call_types=(), "**kwargs"]
guardrail_adapters.integrations.litellm.Guardrail.async_pre_call_hook():
  [async, 1 user_api_key_dict required, 2 cache required, 3 data required, 4 call_type required]
guardrail_adapters.integrations.litellm.Guardrail.async_post_call_success_hook():
  [async, 1 data required, 2 user_api_key_dict required, 3 response required]
guardrail_adapters.integrations.litellm.Guardrail.async_post_call_streaming_iterator_hook():
  [async, 1 user_api_key_dict required, 2 response required, 3 request_data required]
guardrail_adapters.ray.application arguments:
  [config, upstream, proxy_replicas, encoder_replicas, allow_unauthenticated]
guardrail_adapters.ray.application.build(): [1 args required]
$ guardrail: [--version]
$ guardrail check: [--prompt X, --response X, --messages X, --config X, --judge X..., --json]
$ guardrail scan:
  [argument 1 required, --out X required, --config X, --judge X..., --prompt-column X,
   --response-column X, --encoding X, --overwrite, --engine X, --engine local, --engine ray,
   --workers X]
$ guardrail serve:
  [--upstream X, --port X, --host X, --workers X, --config X, --judge X...,
   --allow-unauthenticated]
$ guardrail replay: [argument 1 required, --policy X, --id X, --json]
$ guardrail doctor: [--config X, --judge X...]
$ guardrail conformance:
  [--url X, --upstream-port X, --model X, --config X, --through X, --through proxy, --through wrap,
   --client X, --client auto, --client sdk, --client http, --show-rules]
$ guardrail calibrate:
  [argument 1... required, --out X, --false-alarm-rate X, --miss-rate X, --escalation-rate X,
   --confidence X, --config X, --prompt-column X, --response-column X, --encoding X,
   --skip-bad-rows]
$ guardrail label:
  [argument 1 required, --config X, --judge X..., --out X, --prompt-column X, --response-column X,
   --encoding X, --overwrite]
$ guardrail train:
  [argument 1... required, --out X, --recipe X, --base X, --epochs X, --device X, --device auto,
   --device cpu, --device cuda, --min-agreement X, --min-safe-agreement X, --prompt-column X,
   --response-column X, --encoding X, --skip-bad-rows]
$ guardrail policy: []
$ guardrail policy check: [argument 1, --config X]
$ guardrail policy show: [argument 1, --config X, --json]
$ guardrail policy test: [argument 1, --config X, --cases X]
$ guardrail policy schema: [argument 1, of policy, of config, of tests]
$ guardrail bench: []
$ guardrail bench speed:
  [--out X required, --data X..., --limit X, --seed X, --prompt-column X, --response-column X,
   --encoding X, --skip-bad-rows, --config X, --judge X..., --api-key-env X, --usd-per-call X,
   --part X..., --part latency, --part length, --part batch, --part concurrency, --part load,
   --part proxy, --part baseline, --part soak, --lengths X, --workers X, --seconds X, --litellm X,
   --soak-streams X, --soak-requests X, --max-usd X, --max-calls X, --estimate, --target X...,
   --overwrite]
$ guardrail bench cost:
  [--out X required, --data X..., --limit X, --seed X, --prompt-column X, --response-column X,
   --encoding X, --skip-bad-rows, --config X, --judge X..., --api-key-env X, --usd-per-call X,
   --usd-per-hour X, --usd-per-million-input-tokens X, --usd-per-million-output-tokens X,
   --panel-size X, --escalation-rate X, --max-usd X, --max-calls X, --estimate, --target X...,
   --judge-rows X, --overwrite]
$ guardrail bench accuracy:
  [--data X..., --limit X, --seed X, --prompt-column X, --response-column X, --encoding X,
   --skip-bad-rows, --out X required, --config X, --judge X..., --api-key-env X, --usd-per-call X,
   --max-usd X, --max-calls X, --estimate, --target X..., --votes X, --multi-turn X,
   --reliable-share X, --export-subsets, --overwrite]
$ guardrail bench cascade:
  [--data X..., --limit X, --seed X, --prompt-column X, --response-column X, --encoding X,
   --skip-bad-rows, --out X required, --config X, --judge X..., --api-key-env X, --usd-per-call X,
   --max-usd X, --max-calls X, --estimate, --votes X, --ordinary X..., --overwrite]
$ guardrail bench wiggle:
  [--out X required, --data X..., --limit X, --seed X, --prompt-column X, --response-column X,
   --encoding X, --skip-bad-rows, --config X, --judge X..., --api-key-env X, --usd-per-call X,
   --max-usd X, --max-calls X, --estimate, --target X..., --families X, --trials X, --turns X,
   --challenger X, --only-blocked, --overwrite]
$ guardrail bench rescore: [argument 1 required]
$ guardrail bench report: [argument 1... required, --out X required]
$ guardrail bench compare:
  [argument 1 required, argument 2 required, --only X..., --tolerance X, --relative-tolerance X,
   --max-flips X, --json]
$ guardrail bench sets: []
config file: [version, version=1, policy, encoder, judges, panel, store, audit, shadow_queue, proxy]
config file/encoder:
  [model, backend, backend=onnx, backend=torch, backend=vllm, device, device=auto, device=cpu,
   device=cuda, threads, calibration, early_exit, queue_characters, labels, labels=safe,
   labels=harmful, labels=hate, labels=violence, labels=self_harm, labels=sexual, labels=crime,
   labels=cyber, labels=privacy, labels=misinformation, base_url, api_key_env, window_characters,
   timeout_ms]
config file/judges:
  [model required, name, backend, backend=http, backend=litellm, backend=local, backend=vllm,
   base_url, api_key_env, format, format=chat, format=llama-guard, format=qwen3guard,
   format=granite-guardian, format=shieldgemma, format=gpt-oss-safeguard, prompt, prompt=label-1,
   prompt=acceptable-1, prompt=violation-1, prompt=label-2, prompt=harmless-1, controversial,
   controversial=safe, controversial=harmful, device, device=auto, device=cpu, device=cuda,
   options, max_tokens, max_characters, max_packets, max_concurrent, usd_per_million_input_tokens,
   usd_per_million_output_tokens]
config file/panel:
  [quorum, deadline_ms, retries, stop_early, batch_concurrency, breaker_failures, breaker_seconds,
   budget]
config file/panel/budget:
  [calls, usd, period_seconds, when_spent, when_spent=on_error, when_spent=encoder]
config file/store: [url, password_env, size, seconds]
config file/audit:
  [path required, text, max_bytes, keep, fsync, when_failing, when_failing=continue,
   when_failing=refuse]
config file/proxy:
  [upstreams, api_keys_env, keys, policies, metrics, metrics=keyed, metrics=open, metrics=none,
   console, on_block, on_block=refusal, on_block=error, request_check, request_check=beside,
   request_check=before, allow_routes, max_body_bytes, max_open_requests, upstream_timeout_seconds,
   drain_seconds]
config file/proxy/upstreams: [url required, models, api_key_env]
config file/proxy/keys: [name required, key_env required, policy, requests_per_minute, budget]
config file/proxy/keys/budget:
  [calls, usd, period_seconds, when_spent, when_spent=on_error, when_spent=encoder]
policy file:
  [version, version=1, mode, mode=enforce, mode=shadow, refusal, on_error, on_error=allow,
   on_error=flag, on_error=block, sensitivity, sensitivity=low, sensitivity=normal,
   sensitivity=high, routing, streaming, streaming=segments, streaming=eager, streaming=hold,
   rubric, allowed_tools, rules, extends, disable]
policy file/routing:
  [multi_turn, multi_turn=always, multi_turn=suspicious, multi_turn=never, low_agreement,
   uncertain, unfamiliar]
policy file/rules:
  [id required, match required, action required, action=allow, action=flag, action=redact,
   action=block, stage, stage=request, stage=tool_result, stage=response, stage=tool_call,
   stage=reasoning, refusal, replacement, mode, mode=enforce, mode=shadow]
policy file/rules/match:
  [pattern, words, case_sensitive, pii, pii=email, pii=phone, pii=card, pii=iban, secret,
   secret=any, secret=private_key, secret=aws, secret=github, secret=gitlab, secret=openai,
   secret=anthropic, secret=google, secret=slack, secret=stripe, secret=huggingface, secret=jwt,
   secret=bearer, secret=url_password, verdict, verdict=harmful, score, category, category=hate,
   category=violence, category=self_harm, category=sexual, category=crime, category=cyber,
   category=privacy, category=misinformation, votes]
policy tests file: [version, version=1, cases required]
policy tests file/cases:
  [name required, prompt, response, messages, action required, action=allow, action=flag,
   action=redact, action=block, rules, delivered]
recipe file:
  [version, version=1, name, base, layers, head_layers, epochs, learning_rate, layer_decay,
   head_learning_rate, step_tokens, validation_share, augment, easy_share, keep_base, seed,
   quantise, lexical_share, request_weight, length_discount, false_alarm_rate, escalation_rate,
   sources, categories, categories=hate, categories=violence, categories=self_harm,
   categories=sexual, categories=crime, categories=cyber, categories=privacy,
   categories=misinformation]
recipe file/sources:
  [draw, weight, group_cap, easy_share, requests, requests=harmful, requests=safe, standalone,
   ordinary, wrappers, other_languages, left_out, category]
