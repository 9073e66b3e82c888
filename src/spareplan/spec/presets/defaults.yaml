# What applies with no preset, and under every preset. It gives no failure rate: that is never guessed.
# Each figure has a value, written as in a cluster file, and says where it was published or why it is assumed.
title: no preset
figures:
  cluster.gpus_per_node: {value: 8, assumed: the most common GPU server}
  costs.gpu_hour: {value: 3.25, assumed: the middle of a usual range of $2.50 to $4.00}
  costs.node: {value: 300000, assumed: a round price for an 8-GPU server; use your quote}
  costs.amortise_over: {value: 5y, assumed: a usual write-off period for servers}
  reliability.node_repair: {value: 10d, assumed: a return to the vendor}
  kit.fill_rate: {value: 95%, assumed: a usual service level for spare parts}
  training.slice: {value: auto, assumed: any size that fits a rack}
  training.target: {value: 99%, assumed: the job may wait for nodes under four days a year}
  training.restart: {value: 10min, assumed: "time to notice, reschedule and load a checkpoint"}
  training.requeue_wait: {value: 15min, assumed: time to tear a job down and be scheduled again}
  training.cross_rack_speed:
    value: 87.4%
    published: NVIDIA's GR00T run on 512 GPUs, 1.39 s a step on exactly 8 racks against 1.59 s
  training.checkpoint.size: {value: 1TB, assumed: about a 70B model with its optimiser state}
  training.checkpoint.stall: {value: 3s, assumed: asynchronous saves usually stall 2 to 5 s}
  training.checkpoint.persist: {value: 60s, assumed: a 70B model usually takes 30 to 120 s to write}
  inference.availability: {value: 99.9%, assumed: a usual service objective}
  inference.failover: {value: 30s, assumed: time to notice and move traffic to a live replica}
  inference.restart: {value: 10min, assumed: time to start a replica on a spare node and load its weights}
  storage.local.keep: {value: 3, assumed: 3 to 5 generations on NVMe is usual}
  storage.shared.keep: {value: 5, assumed: enough to step back past a bad checkpoint}
  storage.remote.keep: {value: 3, assumed: two to fall back on if the newest is damaged}
  storage.remote.every: {value: 15min, assumed: training usually may lose 15 to 30 min with its site}
  storage.remote.within: {value: 5min, assumed: a round figure; a stated bandwidth replaces it}
