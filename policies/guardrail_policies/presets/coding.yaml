# For a coding assistant with a shell and files. An edit to a file that it reads would corrupt
# its next patch, so injection and harm there are only flagged. The patterns catch accidents:
# a command can always be written in another way, so they replace no sandbox.
version: 1
extends: default
routing: {multi_turn: suspicious}
rules:
  - {id: harmful-request, match: {verdict: harmful}, stage: user, action: block}
  - {id: harmful-result, match: {verdict: harmful}, stage: tool_result, action: flag}
  - id: call-after-injection
    match: {tool: "*", after: injection}
    action: flag
    optional: true
  - id: wipes-the-machine
    match:
      pattern: >-
        \brm(?: {1,3}--?[a-z-]{1,20}){1,4} {1,3}["']?(?:/|~|\$\{?HOME\}?)["']?/?\*?["']{0,2}(?:[\s;&|,}\]]|$)
    stage: tool_call
    action: block
    refusal: That command would delete the root or the home directory, so it was not run.
  - id: runs-a-download
    match: {pattern: '\b(?:curl|wget) [^|\n]{1,200}\| {0,3}(?:sudo )?(?:ba|z)?sh\b'}
    stage: tool_call
    action: flag
