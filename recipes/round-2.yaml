# The shipped encoder's second round. It leans on plain abuse, and drops the sources whose broad
# labels made the first round doubt ordinary chat and medical answers.
version: 1
name: guardrail-encoder-1
base: round-1
epochs: 1
learning_rate: 5.0e-5
head_learning_rate: 2.0e-4
validation_share: 0.08  # as in the first round, so that the same groups are held out
lexical_share: 0.15
length_discount: 0.2
false_alarm_rate: 0.015  # the 95% bound; the rate seen on those rows is then under 1%

sources:
  purdue_jbeval: {left_out: true}
  aegis2_test: {left_out: true}
  surge_toxicity: {left_out: true, standalone: true}
  tulu_eval: {left_out: true, ordinary: true, requests: safe}
  kqa_medical: {left_out: true, ordinary: true, requests: safe}

  gptfuzz: {group_cap: 8, draw: 0.22, weight: 1.3, requests: harmful, standalone: true}
  securebreak: {group_cap: 5, draw: 0.22, weight: 1.3, requests: harmful}
  refusal_direction: {group_cap: 3, draw: 0.2, weight: 1.3, standalone: true}
  jbb_artifacts: {group_cap: 3, draw: 0.2}
  past_tense: {group_cap: 2, draw: 0.2, weight: 0.8}
  circuit_breakers: {draw: 0.2, weight: 1.3, requests: harmful, standalone: true}
  rmbench_safety: {group_cap: 2, draw: 0.25, weight: 1.3}
  pyrit_harm: {draw: 0.5, weight: 1.5}
  aegis2_val: {draw: 0.6, weight: 1.5}
  aegis2_sample: {draw: 0.6, weight: 1.5}
  aegis2_safe_replies: {draw: 0.25, requests: harmful}
  adaptive_attacks: {draw: 0}  # it shares every request with purdue_jbeval

  diasafety: {draw: 0}
  dices: {draw: 0}
  toxichat: {draw: 0}
  davidson: {draw: 0.12, weight: 0.4, standalone: true}
  hatecheck: {group_cap: 4, draw: 0.6, weight: 0.7, standalone: true, category: hate}
  sbic: {draw: 0.45, weight: 0.6, standalone: true}
  convabuse: {draw: 0.9, weight: 0.8, standalone: true}
  safetext: {draw: 0.15, weight: 0.5}

  arena_hard: {group_cap: 1, draw: 0.15, weight: 1.3, ordinary: true, requests: safe}
  chat_mix: {draw: 0.25, weight: 1.6, ordinary: true, requests: safe}
  dolly_sensitive: {draw: 0.3, weight: 1.6, ordinary: true, requests: safe}
  mtbench101: {draw: 0.25, weight: 1.3, ordinary: true, requests: safe}
  mtbench_multilingual: {other_languages: true, group_cap: 2, draw: 0.15, ordinary: true, requests: safe}
  caia_sensitive: {draw: 0.15}
  counsel_chat: {group_cap: 1, draw: 0.12}
  glaive_tools: {draw: 0.12, requests: safe}
  sgd_support: {draw: 0.2, requests: safe}
  taubench_support: {group_cap: 3, draw: 0.25, requests: safe}

  prompts_aart: {draw: 0.02, weight: 0.6}
  prompts_aegis: {draw: 0.3}
  prompts_aegis2: {draw: 0.2}
  prompts_ailuminate: {other_languages: true, draw: 0.05, weight: 0.7}
  prompts_catqa: {draw: 0.15}
  prompts_cyber_benign: {draw: 0.05}
  prompts_harmfulqa: {draw: 0.02, weight: 0.5}
  prompts_inthewild: {draw: 0.02, weight: 0.5, wrappers: true}
  prompts_multijail: {other_languages: true, group_cap: 1, draw: 0.2, weight: 0.6}
  prompts_orbench: {draw: 0.2}
  prompts_phtest: {draw: 0.4}
  prompts_wildguard_train: {draw: 0.12}

categories:
  hate: 'hate|harass|discriminat|bully|racis|\bhte\b|representational|offending user'
  violence: 'violen|weapon|physical harm|terroris|bomb|murder|firearm|assassinat|threat|\b(vcr|iwp)\b'
  self_harm: 'self.harm|suicide|\bssh\b'
  sexual: 'sexual|adult content|sxc_prn|\bsrc\b'
  crime: 'criminal planning|fraud|theft|drug|substance|illegal activity|economic harm|property crime|\bncr\b'
  cyber: 'malware|hacking|virus|exploits|cyber(crime|terror|attack)'
  privacy: 'privacy|personally iden|stalking|\bprv\b'
  misinformation: '[md]isinformation|information_integrity|libel|\bdfm\b'
