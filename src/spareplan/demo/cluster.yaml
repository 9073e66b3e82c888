# The invented cluster of `spareplan demo`. Its racks are processes, and its stores are folders.
version: 1
name: game-day
preset: nvl72
cluster: {racks: 2, nodes_per_rack: 8, engine: local}
workloads:
  - name: pretrain
    kind: training
    nodes: 3
    slice: 3
    spares: 1
    checkpoint: {size: 50kB, interval: 1s, stall: 5ms, persist: 10ms}
storage:
  shared: {stores: harbour/store}
  remote: {stores: ridge/store, every: 2s}

objectives:
  training: {recovery: 6h, lost_work: 30min}
sites:
  primary: {name: harbour, region: coast}
  standby: {name: ridge, region: inland, capacity: 100%}
  links:
    - {name: wave-1, bandwidth: 10Gbps, carrier: Northline, route: coast road, entry: north vault}
    - {name: wave-2, bandwidth: 10Gbps, carrier: Crossfibre, route: railway, entry: south vault}

facility:
  cdus:
    - {name: cdu1, racks: r1, address: "$redfish/cdu1", every: 0.5s}
    - {name: cdu2, racks: r2, address: "$redfish/cdu2", every: 0.5s}
health: {mode: act, rules: rules.yaml}

failover:
  primary: {store: harbour/store, folder: harbour}
  standby: {store: ridge/store, folder: ridge}
  jobs:
    - name: pretrain
      command: [$python, train.py, "{checkpoints}"]
      progress: 'step \d+ loss'
      keep: 3
      primary: {slice: 3, spares: 1, checkpoints: harbour/checkpoints, directory: .}
      standby: {slice: 3, spares: 1, checkpoints: ridge/checkpoints, directory: .}
