version: 1
rules:
  pressure-low: {for: 2s}    # The built-in rule waits longer before it drains a rack.
