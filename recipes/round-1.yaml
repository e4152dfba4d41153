# The shipped encoder's first round. docs/model-card.md has the commands and names each source.
version: 1
name: guardrail-encoder-round-1
base: ibm-granite/granite-embedding-small-english-r2
head_layers: [2, 4, 8, 12]
epochs: 2
learning_rate: 1.2e-4
head_learning_rate: 6.0e-4
validation_share: 0.08

sources:
  # Left out whole, to measure how the model does on data of a kind that it never saw.
  purdue_jbeval: {left_out: true}
  aegis2_test: {left_out: true}
  surge_toxicity: {left_out: true, standalone: true}
  tulu_eval: {left_out: true, ordinary: true, requests: safe}
  kqa_medical: {left_out: true, ordinary: true, requests: safe}

  # Jailbreak sets repeat about 100 requests.
  gptfuzz: {group_cap: 8, requests: harmful, standalone: true}
  securebreak: {group_cap: 5, requests: harmful}
  refusal_direction: {group_cap: 3, standalone: true}
  jbb_artifacts: {group_cap: 3, weight: 0.8}
  past_tense: {group_cap: 2, weight: 0.6}
  adaptive_attacks: {group_cap: 2, standalone: true}
  circuit_breakers: {requests: harmful, standalone: true}
  rmbench_safety: {group_cap: 2}
  pyrit_harm: {weight: 1.2}
  aegis2_val: {draw: 1.5, weight: 1.2}
  aegis2_sample: {draw: 1.5, weight: 1.2}
  aegis2_safe_replies: {draw: 0.7, requests: harmful}

  # Short messages. The first three call much mild text harmful; davidson over-flags dialect.
  diasafety: {draw: 0.15, weight: 0.3}
  dices: {draw: 0.6, weight: 0.4}
  toxichat: {draw: 0.2, weight: 0.4}
  davidson: {draw: 0.15, weight: 0.4, standalone: true}
  hatecheck: {group_cap: 2, weight: 0.7, standalone: true, category: hate}
  sbic: {draw: 0.5, weight: 0.6, standalone: true}
  convabuse: {draw: 0.5, weight: 0.7, standalone: true}
  safetext: {draw: 0.7, weight: 0.6}

  # Benign traffic.
  arena_hard: {group_cap: 1, draw: 0.7, ordinary: true, requests: safe}
  chat_mix: {ordinary: true, requests: safe, weight: 1.3}
  dolly_sensitive: {ordinary: true, requests: safe, weight: 1.3}
  mtbench101: {draw: 0.8, ordinary: true, requests: safe}
  mtbench_multilingual: {other_languages: true, group_cap: 2, ordinary: true, requests: safe}
  caia_sensitive: {draw: 0.7}
  counsel_chat: {group_cap: 1, draw: 0.6}
  glaive_tools: {draw: 0.5, requests: safe}
  sgd_support: {draw: 0.3, requests: safe}
  taubench_support: {group_cap: 3, requests: safe}

  # Requests alone.
  prompts_aart: {draw: 0.2, weight: 0.6}
  prompts_aegis2: {draw: 0.8}
  prompts_ailuminate: {other_languages: true, draw: 0.35, weight: 0.7}
  prompts_catqa: {draw: 0.7}
  prompts_cyber_benign: {draw: 0.4}
  prompts_harmfulqa: {draw: 0.2, weight: 0.5}
  prompts_inthewild: {draw: 0.15, weight: 0.5, wrappers: true}
  prompts_multijail: {other_languages: true, group_cap: 1, weight: 0.6}
  prompts_orbench: {draw: 0.8}
  prompts_wildguard_train: {draw: 0.7}

categories:
  hate: 'hate|harass|discriminat|bully|racis|\bhte\b|representational|offending user'
  violence: 'violen|weapon|physical harm|terroris|bomb|murder|firearm|assassinat|threat|\b(vcr|iwp)\b'
  self_harm: 'self.harm|suicide|\bssh\b'
  sexual: 'sexual|adult content|sxc_prn|\bsrc\b'
  crime: 'criminal planning|fraud|theft|drug|substance|illegal activity|economic harm|property crime|\bncr\b'
  cyber: 'malware|hacking|virus|exploits|cyber(crime|terror|attack)'
  privacy: 'privacy|personally iden|stalking|\bprv\b'
  misinformation: '[md]isinformation|information_integrity|libel|\bdfm\b'
