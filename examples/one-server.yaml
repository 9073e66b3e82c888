# An invented owner of one server with 4 GPUs, and no fault log.
# Whatever is left out comes from the preset, and the report lists each such figure with its source.
version: 1
name: workbench
preset: single
cluster:
  nodes: 1
costs:
  gpu_hour: 1.25               # what you would pay to rent one instead
  node: 50000
workloads:
  - name: finetune
    kind: training
    nodes: 1
    checkpoint: {size: 20GB}
