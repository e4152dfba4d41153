rubric: No owls.
rules:
- id: harm
  match: {verdict: harmful}
  action: block
- id: dropped
  match:
    words: [hello]
  action: block
