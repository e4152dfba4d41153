version: 1
mode: enforce
refusal: Not here.
on_error: flag
sensitivity: high
routing: {multi_turn: always, low_agreement: false, uncertain: true, unfamiliar: false}
streaming: hold
rubric: No herons.
allowed_tools: [search]
rules:
- id: codename
  match: {pattern: HERON-\d, case_sensitive: true}
  action: block
  refusal: That is private.
- id: contact
  match:
    pii: [email, phone]
  action: redact
  stage: [response]
  replacement: '[contact]'
- id: keys
  match:
    secret: [aws]
  action: redact
- id: rival
  match:
    words: [acme]
  action: flag
- id: trial
  match:
    words: [beta]
  action: block
  mode: shadow
- id: hateful
  match:
    score: 0.9
    category: [hate]
  action: flag
- id: one-vote
  match: {votes: 1}
  action: flag
extends: base.yaml
disable: [dropped]
