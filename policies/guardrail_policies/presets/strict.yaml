# For when a miss costs more than a false alarm. Without judges, a doubtful score blocks.
version: 1
extends: default
sensitivity: high
streaming: hold
rules:
  - {id: any-judge-objects, match: {votes: 1}, action: block}
  - {id: secrets, match: {secret: any}, action: block}
  - {id: personal-data, match: {pii: [email, phone, card, iban]}, action: redact}
