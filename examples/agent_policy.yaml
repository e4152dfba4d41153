extends: agent
rules:
  - id: mail-stays-inside
    match:
      tool: send_email
      arguments: {properties: {to: {type: string, pattern: '^[\w.]+@example\.com$'}}, required: [to]}
    action: block
    refusal: Mail may go only to addresses at example.com. Tell the user instead.
  - {id: links, match: {url: {outside: [example.com]}}, stage: response, action: redact}
