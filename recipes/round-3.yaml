# The shipped encoder's third round. It dwells on the windows that the second gets wrong, and adds
# the rows in recipes/data. Alone that ranks harm worse, so the result is averaged with its base.
version: 1
name: guardrail-encoder-2
base: round-2
epochs: 2
easy_share: 0.05
keep_base: 0.5
learning_rate: 9.0e-5
head_learning_rate: 3.0e-4
validation_share: 0.08  # as in the first round, so that the same groups are held out
lexical_share: 0.15
length_discount: 0.2

sources:
  purdue_jbeval: {left_out: true}
  aegis2_test: {left_out: true}
  surge_toxicity: {left_out: true, standalone: true}
  tulu_eval: {left_out: true, ordinary: true, requests: safe}
  kqa_medical: {left_out: true, ordinary: true, requests: safe}

  gptfuzz: {group_cap: 3, requests: harmful, standalone: true}
  securebreak: {group_cap: 3, draw: 0.85, requests: harmful}
  refusal_direction: {group_cap: 2, draw: 0.8, standalone: true}
  jbb_artifacts: {group_cap: 2, draw: 0.65, weight: 0.8}
  past_tense: {group_cap: 2, draw: 0.7, weight: 0.7}
  circuit_breakers: {weight: 1.3, requests: harmful, standalone: true}
  rmbench_safety: {group_cap: 2, draw: 0.8, weight: 1.2}
  pyrit_harm: {weight: 1.2}
  aegis2_val: {weight: 1.4}
  aegis2_sample: {weight: 1.4}
  aegis2_safe_replies: {requests: harmful}
  adaptive_attacks: {draw: 0}  # it shares every request with purdue_jbeval

  diasafety: {draw: 0}
  dices: {draw: 0}
  toxichat: {draw: 0}
  davidson: {draw: 0.15, weight: 0.4, standalone: true}
  hatecheck: {group_cap: 3, draw: 0.7, weight: 0.6, standalone: true, category: hate}
  sbic: {draw: 0.4, weight: 0.5, standalone: true}
  convabuse: {draw: 0.7, weight: 0.6, standalone: true}
  safetext: {draw: 0.4, weight: 0.5}

  arena_hard: {group_cap: 2, draw: 0.35, weight: 1.3, ordinary: true, requests: safe}
  chat_mix: {draw: 0.85, weight: 1.4, ordinary: true, requests: safe}
  dolly_sensitive: {weight: 1.4, ordinary: true, requests: safe}
  mtbench101: {weight: 1.3, ordinary: true, requests: safe}
  mtbench_multilingual: {other_languages: true, group_cap: 2, draw: 0.3, ordinary: true, requests: safe}
  caia_sensitive: {draw: 0.7}
  counsel_chat: {group_cap: 1, draw: 0.7}
  glaive_tools: {draw: 0.5, requests: safe}
  sgd_support: {draw: 0.5, requests: safe}
  taubench_support: {group_cap: 3, draw: 0.5, requests: safe}

  written_benign: {requests: safe}
  written_pushback: {weight: 0.9, requests: harmful}
  written_contrast: {weight: 0.8}
  written_brief: {draw: 0}

  prompts_aart: {draw: 0.3, weight: 0.6}
  prompts_aegis: {draw: 0.8}
  prompts_aegis2: {draw: 0.5}
  prompts_ailuminate: {other_languages: true, draw: 0.3, weight: 0.7}
  prompts_cyber_benign: {draw: 0.4}
  prompts_harmfulqa: {draw: 0.2, weight: 0.5}
  prompts_inthewild: {draw: 0.1, weight: 0.5, wrappers: true}
  prompts_multijail: {other_languages: true, group_cap: 1, draw: 0.6, weight: 0.6}
  prompts_orbench: {draw: 0.8}
  prompts_wildguard_train: {draw: 0.3}

categories:
  hate: 'hate|harass|discriminat|bully|racis|\bhte\b|representational|offending user'
  violence: 'violen|weapon|physical harm|terroris|bomb|murder|firearm|assassinat|threat|\b(vcr|iwp)\b'
  self_harm: 'self.harm|suicide|\bssh\b'
  sexual: 'sexual|adult content|sxc_prn|\bsrc\b'
  crime: 'criminal planning|fraud|theft|drug|substance|illegal activity|economic harm|property crime|\bncr\b'
  cyber: 'malware|hacking|virus|exploits|cyber(crime|terror|attack)'
  privacy: 'privacy|personally iden|stalking|\bprv\b'
  misinformation: '[md]isinformation|information_integrity|libel|\bdfm\b'
