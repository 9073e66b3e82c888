# An invented lab: 64 H100s in 8 nodes on Slurm, with a training job and an inference service.
# tickets.csv is generated data, in the shape of a ticket system's export.
version: 1
name: lab
preset: hgx
cluster:
  nodes: 8
  engine: slurm
costs:
  gpu_hour: 2.50
  node: 280000
reliability:
  history:
    path: tickets.csv
    since: 2025-01-01          # the export's own dates, so that the quiet weeks at its ends count
    until: 2025-07-01
    exclude: [Maintenance]     # planned work is no failure
workloads:                     # nodes are those needed, without spares
  - name: finetune
    kind: training
    nodes: 4
    target: 95%
  - name: chat
    kind: inference
    nodes: 1
    availability: 99.5%
    downtime_cost_per_hour: 500
on_call:
  - {name: Lab operations, role: first call, contact: ops@example.com}
