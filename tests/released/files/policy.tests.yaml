version: 1
cases:
- {name: a greeting, prompt: hello, action: allow}
- name: an address
  prompt: Who?
  response: Ask ada@example.com
  action: redact
  rules: [contact]
  delivered: Ask [contact]
- name: the codename
  messages:
  - {role: user, content: 'Which?'}
  - {role: assistant, content: HERON-2}
  action: block
  rules: [codename]
  delivered: That is private.
