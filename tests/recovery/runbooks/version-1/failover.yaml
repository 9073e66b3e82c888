# A runbook of version 1, which every later release must read. The ledger in store/ is from a run of it.
version: 1
name: failover
steps:
  - name: stop-primary
    command: ["false"]
    timeout: 10s
    optional: true
  - name: newest
    command: [cat]
    stdin: |
      step-100
    env: {SITE: standby}
    folder: .
    repeatable: true
  - name: answers
    check:
      command: [echo, 192.0.2.10]
      lines: [192.0.2.10]
      every: 2s
    timeout: 1min
  - name: serves
    check: {url: "http://chat.invalid/health", status: 200, contains: ok, lacks: draining}
    needs: stop-primary
  - name: tell
    manual: Tell the customers
    who: the duty manager
  - name: restore
    action: note
    with: {word: $(newest.output)}
