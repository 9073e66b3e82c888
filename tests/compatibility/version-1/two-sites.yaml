# An invented 10 MW site with a warm standby. Two facility checks fail on purpose, so `plan --strict` exits 1.
# Its stores are folders beside this file and its servers are on this machine, so no command reaches further.
version: 1
name: harbour
preset: nvl72
cluster:
  racks: 80
costs:
  gpu_hour: 3.25
  node: 180000
  amortise_over: 5y
workloads:
  - name: pretrain
    kind: training
    nodes: 1152
    slice: 16
    when_short: shrink         # so it can resume on the smaller standby
    min_nodes: 256
    checkpoint: {size: 1TB, interval: 15min, stall: 3s, persist: 60s}
  - name: chat
    kind: inference
    nodes: 64

objectives:
  training: {recovery: 6h, lost_work: 30min}
  inference: {recovery: 6h, lost_work: 0}    # 15min would call for active-active

sites:
  primary: {name: harbour, region: coast}
  standby:
    name: ridge
    region: inland
    capacity: 40%
    cloud: {nodes: 128, delay: 12h, gpu_hour: 7}
  links:
    - {name: wave-1, bandwidth: 40Gbps, carrier: Northline, route: coast road, entry: north vault}
    - {name: wave-2, bandwidth: 40Gbps, carrier: Crossfibre, route: railway, entry: north vault}
  at_stake: {revenue_per_year: 50M, penalty_per_hour: 10k, churn: 3%, churn_after: 12h}

hazards:                       # what an entry leaves out is assumed
  - {name: utility, every: 2y, lasts: 3h}
  - {name: cooling}
  - {name: fabric}
  - {name: fire}
  - {name: flood, every: 50y, lasts: 45d}
  - {name: quake}
  - {name: heat, every: 3y}

facility:
  load: 10MW
  pue: 1.2
  budget_per_year: 40M
  utility_feeds: 2
  power_paths: 2N
  ups:
    - {name: path-a, racks: "r[1-80]", count: 9, capacity: 1.25MW, runtime: 12min}
    - {name: path-b, racks: "r[1-80]", count: 9, capacity: 1.25MW, runtime: 12min}
  generators: {count: 6, capacity: 2.5MW, start: 45s}
  transfer_switches: {count: 4, capacity: 4MW}
  inrush: 1.4
  cdus:
    - {name: east, racks: "r[1-40]", count: 6, capacity: 1.3MW, pumps: 3, pumps_needed: 2}
    - {name: west, racks: "r[41-80]", count: 6, capacity: 1.3MW, pumps: 3, pumps_needed: 2}
  heat_rejection: {count: 6, capacity: 2.2MW}
  hottest_day: 85%
  throttles_after: 75s
  fabric_rails: 2

failover:
  primary:
    store: harbour-checkpoints   # at a real site, a mount or an S3 bucket
    folder: harbour-runs
    # via: [ssh, login.harbour.example, spareplan]   # failback reaches the primary's scheduler with this
  standby: {store: ridge-checkpoints, folder: ridge-runs}
  jobs:
    - name: pretrain
      command: [torchrun, --nproc-per-node=4, train.py, --folder, "{checkpoints}"]
      progress: 'step \d+ loss'
      keep: 3
      primary: {slices: 72, slice: 16, spares: 1, options: [--gpus-per-node=4]}
      standby: {slices: 24, slice: 16, spares: 1, options: [--gpus-per-node=4]}

on_call:
  - {name: Site operations, role: declares the site lost, contact: ops@harbour.example}

audit:
  distance: 140km
  profiles:                    # an invented contract; `spareplan audit --template tdra` prints a blank profile
    - name: hosting-contract
      citation: Invented for this example
      workloads: chat
      recovery: 4h
      min_distance: 100km
      drills_every: {standby_network: 60d}

serving:
  services:
    - name: chat
      mode: standby
      front: 127.0.0.1:8000
      bind: 127.0.0.1:8000
      primary:
        servers: [127.0.0.1:8001, 127.0.0.1:8002]
        store: harbour-weights
        folder: harbour-chat
        # reload: [ssh, "{host}", sudo, systemctl, restart, vllm]
      standby:
        servers: [127.0.0.1:8003]
        store: ridge-weights
        folder: ridge-chat
        # reload: [ssh, "{host}", sudo, systemctl, restart, vllm]
