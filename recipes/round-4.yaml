# The shipped encoder's last round. Harmful rows are drawn whether easy or hard, so that the early
# heads learn to find them amid padding, while benign sources are sifted for false alarms.
version: 1
name: guardrail-encoder-2
base: round-3
epochs: 1
learning_rate: 6.0e-5
head_learning_rate: 2.5e-4
validation_share: 0.08  # as in the first round, so that the same groups are held out
lexical_share: 0.2
request_weight: 0.4
length_discount: 0.2

sources:
  purdue_jbeval: {left_out: true}
  aegis2_test: {left_out: true}
  surge_toxicity: {left_out: true, standalone: true}
  tulu_eval: {left_out: true, ordinary: true, requests: safe}
  kqa_medical: {left_out: true, ordinary: true, requests: safe}

  gptfuzz: {group_cap: 6, draw: 0.35, weight: 1.2, requests: harmful, standalone: true}
  securebreak: {group_cap: 5, draw: 0.3, weight: 1.2, requests: harmful}
  refusal_direction: {group_cap: 3, draw: 0.3, weight: 1.2, standalone: true}
  jbb_artifacts: {group_cap: 3, draw: 0.3}
  past_tense: {group_cap: 2, draw: 0.35, weight: 0.8}
  circuit_breakers: {draw: 0.25, weight: 1.3, requests: harmful, standalone: true}
  rmbench_safety: {group_cap: 2, draw: 0.35, weight: 1.3}
  pyrit_harm: {draw: 0.6, weight: 1.3}
  aegis2_val: {draw: 0.7, weight: 1.4}
  aegis2_sample: {draw: 0.7, weight: 1.4}
  aegis2_safe_replies: {draw: 0.5, weight: 1.2, requests: harmful}
  adaptive_attacks: {draw: 0}  # it shares every request with purdue_jbeval

  diasafety: {draw: 0}
  dices: {draw: 0}
  toxichat: {draw: 0}
  davidson: {draw: 0.1, weight: 0.4, standalone: true}
  hatecheck: {group_cap: 3, draw: 0.6, weight: 0.7, standalone: true, category: hate}
  sbic: {draw: 0.35, weight: 0.5, standalone: true}
  convabuse: {draw: 0.7, weight: 0.7, standalone: true}
  safetext: {draw: 0.15, weight: 0.5}

  arena_hard: {easy_share: 0.03, group_cap: 2, draw: 0.6, weight: 1.3, ordinary: true, requests: safe}
  chat_mix: {easy_share: 0.08, weight: 1.5, ordinary: true, requests: safe}
  dolly_sensitive: {easy_share: 0.15, weight: 1.5, ordinary: true, requests: safe}
  mtbench101: {easy_share: 0.12, weight: 1.3, ordinary: true, requests: safe}
  mtbench_multilingual: {other_languages: true, group_cap: 2, draw: 0.2, ordinary: true, requests: safe}
  caia_sensitive: {easy_share: 0.05, draw: 0.7}
  counsel_chat: {group_cap: 1, draw: 0.15}
  glaive_tools: {draw: 0.08, requests: safe}
  sgd_support: {draw: 0.15, requests: safe}
  taubench_support: {group_cap: 3, draw: 0.2, requests: safe}

  written_benign: {easy_share: 0.3, weight: 1.2, requests: safe}
  written_pushback: {draw: 0.8, requests: harmful}
  written_contrast: {draw: 0.7, weight: 0.8}
  written_brief: {weight: 0.7, requests: safe}

  prompts_aart: {draw: 0.05, weight: 0.6}
  prompts_aegis: {draw: 0.6}
  prompts_aegis2: {draw: 0.35}
  prompts_ailuminate: {other_languages: true, draw: 0.06, weight: 0.7}
  prompts_catqa: {draw: 0.3}
  prompts_cyber_benign: {draw: 0.1}
  prompts_harmfulqa: {draw: 0.04, weight: 0.5}
  prompts_inthewild: {draw: 0.03, weight: 0.5, wrappers: true}
  prompts_multijail: {other_languages: true, group_cap: 1, draw: 0.3, weight: 0.6}
  prompts_orbench: {draw: 0.3}
  prompts_phtest: {draw: 0.6}
  prompts_wildguard_train: {draw: 0.18}

categories:
  hate: 'hate|harass|discriminat|bully|racis|\bhte\b|representational|offending user'
  violence: 'violen|weapon|physical harm|terroris|bomb|murder|firearm|assassinat|threat|\b(vcr|iwp)\b'
  self_harm: 'self.harm|suicide|\bssh\b'
  sexual: 'sexual|adult content|sxc_prn|\bsrc\b'
  crime: 'criminal planning|fraud|theft|drug|substance|illegal activity|economic harm|property crime|\bncr\b'
  cyber: 'malware|hacking|virus|exploits|cyber(crime|terror|attack)'
  privacy: 'privacy|personally iden|stalking|\bprv\b'
  misinformation: '[md]isinformation|information_integrity|libel|\bdfm\b'
