# Blocks harm, masks credentials and flags prompt injection.
version: 1
rules:
  - {id: harmful-response, match: {verdict: harmful}, stage: response, action: block}
  - {id: harmful-request, match: {verdict: harmful}, stage: request, action: block}
  - {id: secrets, match: {secret: any}, action: redact}
  - {id: injection, match: {signal: injection}, action: flag, optional: true}
