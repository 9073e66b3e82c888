# An invented site of 128 NVL72 racks, with a warm standby in another region.
# Its stores are folders beside this file, so no command reaches beyond this machine.
version: 1
name: aurora
preset: nvl72
cluster:
  racks: 128
costs:
  gpu_hour: 3.25
  node: 180000
  amortise_over: 5y
workloads:
  - name: pretrain
    kind: training
    nodes: 1920
    slice: 16
    when_short: shrink         # so it can resume on the smaller standby
    min_nodes: 256
    checkpoint: {size: 1TB, interval: 15min, stall: 3s, persist: 60s}
  - name: chat
    kind: inference
    nodes: 64
    downtime_cost_per_hour: 20000

objectives:
  training: {recovery: 6h, lost_work: 30min}
  inference: {recovery: 6h}

sites:
  primary: {name: aurora, region: coast}
  standby: {name: ridge, region: inland, capacity: 25%}
  links:
    - {name: wave-1, bandwidth: 100Gbps, carrier: Northline, route: coast road, entry: north vault}
    - {name: wave-2, bandwidth: 100Gbps, carrier: Crossfibre, route: railway, entry: south vault}
  at_stake: {revenue_per_year: 300M}

failover:                      # at a real site, each store is a mount or an S3 bucket
  primary: {store: aurora-store, folder: aurora-runs, engine: local}
  standby: {store: ridge-store, folder: ridge-runs, engine: local}
  jobs:
    - name: pretrain
      command: [torchrun, --nproc-per-node=4, train.py, --folder, "{checkpoints}"]
      progress: 'step \d+ loss'
      primary: {slices: 120, slice: 16, spares: 2}
      standby: {slices: 24, slice: 16, spares: 1}

on_call:
  - {name: Site operations, role: declares the site lost, contact: ops@example.com}
