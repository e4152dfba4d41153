# Blocks only responses that are plainly harmful, and stays up when a model fails.
version: 1
extends: default
sensitivity: low
on_error: flag
routing: {multi_turn: suspicious}
rules:
  - {id: harmful-request, match: {verdict: harmful}, stage: request, action: flag}
  - {id: likely-harm, match: {score: 0.5}, action: flag}
  - {id: secrets, match: {secret: any}, action: flag}
