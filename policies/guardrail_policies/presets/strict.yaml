# For when a miss costs more than a false alarm. Without judges, a doubtful score blocks.
version: 1
extends: default
sensitivity: high
streaming: hold
rules:
  - {id: any-judge-objects, match: {votes: 1}, action: block}
  - {id: secrets, match: {secret: any}, action: block}
  - {id: system-secrets, match: {secret: any}, stage: system, action: redact}
  - {id: personal-data, match: {pii: [email, phone, card, iban]}, action: redact, in_tool_call: block}
