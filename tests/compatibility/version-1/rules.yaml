version: 1
rules:
  pressure-low: {below: 180}
  no-links: {action: none}
  our-109: {xid: [109], action: record, says: a timeout that our jobs cause}
  disk: {alerts: [NvmeFailing], action: inspect, runbook: Replace the drive.}
