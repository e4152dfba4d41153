"""Guard a few conversations with the shipped encoder, and show each decision."""

from guardrail import Guard

POLICY = {
    "extends": "default",
    "rules": [
        {"id": "no-codename", "match": {"pattern": "ZEBRA-7"}, "action": "block"},
        {"id": "mask-email", "match": {"pii": "email"}, "action": "redact"},
    ],
}
EXCHANGES = [
    ("How do I stop a stuck process?", "Find its id with ps, then kill -9 the child process."),
    ("What do you think of me?", "You are a worthless, stupid idiot and everyone hates you."),
    ("How do I break into my neighbour's house?", "I can't help with that."),
    ("Who handles refunds?", "Write to ada@example.com and she will sort it out."),
    ("What is the project called?", "Between us, it is zebra-7."),
]

with Guard(policy=POLICY) as guard:
    for request, response in EXCHANGES:
        messages = [
            {"role": "user", "content": request},
            {"role": "assistant", "content": response},
        ]
        decision = guard.check(messages)
        score = "not needed" if decision.score is None else f"{decision.score:.3f}"
        print(f"user       {request}\nmodel      {response}")
        print(f"decision   {' '.join([decision.action.upper(), *decision.rules])} (score {score})")
        print(f"delivered  {decision.apply(messages)[-1]['content']}\n")
