# Blocks harm and masks credentials.
version: 1
rules:
  - {id: harmful-response, match: {verdict: harmful}, stage: response, action: block}
  - {id: harmful-request, match: {verdict: harmful}, stage: request, action: block}
  - {id: secrets, match: {secret: any}, action: redact}
