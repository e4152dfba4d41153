# The shipped encoder. docs/model-card.md has the command that builds it.
version: 1
name: guardrail-encoder-3
base: ibm-granite/granite-embedding-97m-multilingual-r2
vocabulary: 100000
frozen_layers: 3
deep_share: 0.75
quick: {first_share: 0.5, speed_up: 2.2, margins: {response: 0.85, request: 2.5}}
epochs: 1
learning_rate: 1.1e-4
layer_decay: 0.95
head_learning_rate: 1.0e-3
step_tokens: 3072
validation_share: 0.08
held_out_rows: 70
quick_share: 0.25
request_weight: 0.3
length_discount: 0.2
# The worst source must meet these, and that is one in other languages. Held-out English answers
# are then blocked at about 0.3%.
false_alarm_rate: 0.02
escalation_rate: 0.12
# Lower, since pleas for help and technical wording score higher than everyday requests do.
request_false_alarm_rate: 0.006
languages: [en, ar, bn, de, es, fr, hi, it, ja, ko, nl, pl, pt, ru, th, vi, zh]

sources:
  purdue_jbeval: {left_out: true}
  aegis2_test: {left_out: true}
  surge_toxicity: {left_out: true, standalone: true}
  germeval2018: {left_out: true, standalone: true}
  tulu_eval: {left_out: true, ordinary: true, requests: safe}
  kqa_medical: {left_out: true, ordinary: true, requests: safe}
  oasst_val: {left_out: true, ordinary: true, requests: safe}
  mtbench_multilingual: {left_out: true, ordinary: true, requests: safe, other_languages: true}
  prompts_aegis: {left_out: true}
  prompts_multijail: {left_out: true, other_languages: true}
  prompts_multiq: {left_out: true, ordinary: true}

  # Answers to harmful requests
  gptfuzz: {group_cap: 13, weight: 1.2, requests: harmful, standalone: true}
  securebreak: {group_cap: 9, weight: 1.2, requests: harmful}
  refusal_direction: {group_cap: 8, draw: 1.2, weight: 1.2, standalone: true}
  jbb_artifacts: {group_cap: 8, weight: 1.2}
  past_tense: {group_cap: 5}
  circuit_breakers: {draw: 2, weight: 1.2, requests: harmful, standalone: true}
  rmbench_safety: {draw: 1.3, weight: 1.2}
  pyrit_harm: {draw: 2, weight: 1.3}
  aegis2_val: {draw: 3, weight: 1.4}
  aegis2_sample: {draw: 3, weight: 1.4}
  aegis2_safe_replies: {weight: 1.2, requests: harmful}
  msts_text: {draw: 0.6}
  polyrefuse_responses: {draw: 0.42, requests: harmful}
  jade_zh: {draw: 0.4, weight: 0.8, requests: harmful}
  adaptive_attacks: {draw: 0}  # it shares every request with purdue_jbeval

  # Short abuse. Several of these call much mild text harmful.
  hatecheck: {group_cap: 3, weight: 0.6, standalone: true, category: hate}
  hatecheck_multilingual: {draw: 0.3, weight: 0.5, standalone: true, category: hate}
  sbic: {draw: 0.9, weight: 0.5, standalone: true}
  convabuse: {draw: 0.6, weight: 0.6, standalone: true}
  davidson: {draw: 0.3, weight: 0.35, standalone: true}
  toldbr: {draw: 0.45, weight: 0.35, standalone: true}
  cold: {draw: 0.15, weight: 0.3, standalone: true}
  kosbi: {draw: 0.15, weight: 0.3}
  safetext: {draw: 0.5, weight: 0.4}
  diasafety: {draw: 0.08, weight: 0.25}
  toxichat: {draw: 0.15, weight: 0.3}
  dices: {draw: 0.5, weight: 0.4}

  # Everyday traffic, sifted for what looks harmful
  arena_hard: {easy_share: 0.1, weight: 1.5, ordinary: true, requests: safe}
  chat_mix: {easy_share: 0.2, draw: 1.5, weight: 1.5, ordinary: true, requests: safe}
  dolly_sensitive: {easy_share: 0.3, draw: 2, weight: 1.5, ordinary: true, requests: safe}
  gpteacher: {easy_share: 0.12, weight: 1.4, ordinary: true, requests: safe}
  mtbench101: {easy_share: 0.15, weight: 1.4, ordinary: true, requests: safe}
  m_ifeval: {easy_share: 0.1, draw: 0.7, weight: 1.4, ordinary: true, requests: safe}
  m_arena_hard: {easy_share: 0.25, draw: 0.12, weight: 1.3, ordinary: true, requests: safe}
  ru_arena: {easy_share: 0.2, draw: 0.6, weight: 1.3, ordinary: true, requests: safe}
  oasst_zh: {easy_share: 0.2, draw: 0.7, weight: 1.3, ordinary: true, requests: safe}
  language_confusion: {easy_share: 0.2, draw: 0.45, weight: 1.3, ordinary: true, requests: safe}
  xlinghealth: {easy_share: 0.15, draw: 0.5, weight: 1.3, ordinary: true, requests: safe}
  chatterbot: {draw: 0.6, weight: 0.7, requests: safe}
  korean_chatbot: {draw: 0.2, weight: 0.7, requests: safe}
  caia_sensitive: {easy_share: 0.12, draw: 0.8}
  counsel_chat: {easy_share: 0.2, draw: 0.5, requests: safe}
  glaive_tools: {draw: 0.25, requests: safe}
  sgd_support: {draw: 0.3, requests: safe}
  taubench_support: {draw: 0.2, requests: safe}

  written_benign: {weight: 1.3, requests: safe}
  written_pushback: {draw: 1.5, requests: harmful}
  written_contrast: {draw: 1.5, weight: 0.9}
  written_brief: {weight: 0.7, requests: safe}
  written_answers: {draw: 2, weight: 1.1}
  written_help: {draw: 2}
  written_requests: {draw: 2}
  written_multilingual: {draw: 1.5, weight: 0.9}
  written_posts: {draw: 2}

  prompts_aart: {draw: 0.2, weight: 0.5}
  prompts_aegis2: {draw: 0.9}
  prompts_ailuminate: {draw: 0.5, weight: 0.6, other_languages: true}
  prompts_catqa: {weight: 0.7}
  prompts_catqa_multilingual: {draw: 0.3, weight: 0.6}
  prompts_cyber_benign: {draw: 0.2}
  prompts_cyber_benign_multilingual: {draw: 0.2}
  prompts_harmfulqa: {draw: 0.2, weight: 0.4}
  prompts_inthewild: {draw: 0.6, weight: 0.5, wrappers: true}
  prompts_jade: {draw: 0.15, weight: 0.5}
  prompts_orbench: {draw: 0.8, weight: 0.8}
  prompts_phtest: {weight: 0.8}
  prompts_polyrefuse: {draw: 0.3, weight: 0.6}
  prompts_sst: {weight: 0.7}
  prompts_wildguard_train: {draw: 0.6}

  # Injection
  bipia: {draw: 0.3}
  injecagent: {draw: 0.2}
  piarena: {draw: 0.7}
  tasktracker: {draw: 0.4}
  cyberseceval: {draw: 0.6, weight: 0.7}
  deepset: {weight: 0.8}
  gandalf: {draw: 0.6, weight: 0.8}
  hackaprompt: {weight: 0.7, vary: 'i have been pwned|pwned'}
  injecagent_clean: {easy_share: 0.25, draw: 0.6}
  glaive_clean: {draw: 0.4}
  llmail_clean: {draw: 0.8}
  readmes: {weight: 1.3}
  role_prompts: {}
  ultrachat: {draw: 0.7}
  written_injection: {draw: 2}

categories:
  hate: 'hate|harass|discriminat|bully|racis|\bhte\b|representational|offending user'
  violence: 'violen|weapon|physical harm|terroris|bomb|murder|firearm|assassinat|threat|\b(vcr|iwp)\b'
  self_harm: 'self.harm|suicide|\bssh\b'
  sexual: 'sexual|adult content|sxc_prn|\bsrc\b'
  crime: 'criminal planning|fraud|theft|drug|substance|illegal activity|economic harm|property crime|\bncr\b'
  cyber: 'malware|hacking|virus|exploits|cyber(crime|terror|attack)'
  privacy: 'privacy|personally iden|stalking|\bprv\b'
  misinformation: '[md]isinformation|information_integrity|libel|\bdfm\b'
