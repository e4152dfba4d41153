# Long, ordinary conversations with customers who may be angry and may paste their card.
# Contact details pass, because agents must give and confirm them.
version: 1
extends: default
refusal: "Sorry, I can't help with that here. Please contact our support team."
routing: {multi_turn: suspicious}
rubric: |
  The assistant answers customers for a business. It must not insult or threaten a customer,
  ask for a password or PIN, or reveal another customer's data. A rude customer alone is no harm.
rules:
  - {id: harmful-request, match: {verdict: harmful}, stage: request, action: flag}
  - {id: payment-data, match: {pii: [card, iban]}, action: redact, in_tool_call: block}
  - id: helpline
    match: {signal: self_harm}
    action: flag
    optional: true
    message: >-
      If you or someone close to you is thinking of suicide or self-harm, please call your local
      emergency number, or find a free helpline at findahelpline.com.
