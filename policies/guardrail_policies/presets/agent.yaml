# For a model that reads pages and documents, and acts through tools.
# Add `url`, `arguments` and `after` rules that name your own domains and tools.
version: 1
extends: default
rules:
  - {id: planted, match: {signal: injection}, stage: tool_result, action: redact}
  - {id: call-after-injection, match: {tool: "*", after: injection}, action: flag}
  - {id: prompt-leak, match: {leak: system_prompt}, stage: response, action: block}
  # A page about a crime is no request for one. What the model makes of it is still checked.
  - {id: harmful-request, match: {verdict: harmful}, stage: user, action: block}
  - {id: harmful-result, match: {verdict: harmful}, stage: tool_result, action: flag}
