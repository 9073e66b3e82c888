# What each signal means. A site changes these in a file of its own; docs/operations/health.md lists the keys.
# A rule that matches nothing by itself is one that the code finds by name.
version: 1
rules:
  fine:
    action: none
    says: nothing there stops work
    runbook: Nothing to do.
    source: &ours Spareplan's own choice, not tried on real hardware
  no-data:
    action: unknown
    for: 5min
    notify: true
    says: the state is unknown
    runbook: Check that the exporter, server or file is there and readable. Drain nothing for this alone.
    source: *ours

  # GPUs: the kernel log and dcgm-exporter's Xid metrics
  xid-application:
    xid: [8, 11, 13, 25, 31, 32, 39-41, 60, 68-72, 75-77, 80, 82-86, 88, 89, 94, 96-105, 126-135, 139]
    action: restart-job
    says: the fault stays within the application, and the node can go on
    runbook: Restart the job. If different jobs meet this on the same GPU, run dcgmi diag -r 3 on it.
    source: &catalog NVIDIA Xid Catalog (Ampere and newer), immediate action
  xid-harmless:
    xid: [37, 38, 43, 44, 63, 66, 67, 92, 93, 106, 107, 121, 137, 141, 152, 153, 157, 160-162]
    action: record
    says: NVIDIA asks for no action
    runbook: Nothing to do now.
    source: *catalog
  xid-cleanup:
    xid: [45]
    action: record
    says: work was cleaned up, which is never the cause
    runbook: Look in the kernel log for the Xid before it. If there is none and jobs fail, restart Fabric Manager.
    source: *catalog
  xid-consequence:
    action: record
    says: it follows from an earlier Xid
    runbook: Act on the earlier Xid.
    source: &driver NVIDIA's open GPU kernel modules
  xid-reset:
    xid: [46, 62, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158]
    action: reset
    says: the GPU needs a reset
    runbook: &reset Drain the node, reset the GPU with nvidia-smi -r, test it with dcgmi diag -r 2, and return it.
    source: *catalog
  xid-halted:
    xid: [166, 167, 169, 173, 182]
    action: reset
    says: a link or a controller of the GPU has had a fatal error
    runbook: *reset
    source: The codes' names in NVIDIA's driver. The catalog gives them no action, so this one is Spareplan's own
  xid-memory:
    xid: [48, 64, 95, 171, 172]
    action: reset
    says: the GPU's memory has an error that it could not correct or contain
    runbook: Drain the node, reset the GPU, check nvidia-smi -q -d ROW_REMAPPER, test it, and return it.
    source: *catalog
  xid-off-bus:
    xid: [79]
    action: reboot
    says: the GPU has fallen off the bus
    runbook: Drain the node, save nvidia-bug-report.sh, reboot, test, and return it. If it recurs, reseat the GPU.
    source: *catalog
  xid-reboot:
    xid: [151]
    action: reboot
    says: the machine needs a restart
    runbook: &reboot Drain the node, reboot it, test it with dcgmi diag -r 2, and return it.
    source: *catalog
  xid-ticket:
    xid: [54, 78, 142, 159, 163-165, 168, 170]
    action: record
    notify: true
    says: it needs a ticket, but no drain
    runbook: For 54 check the power cables, for 78 update driver or firmware; otherwise ask the vendor.
    source: *catalog
  nvlink-down:
    xid: [149]
    fatal: true
    action: reset
    spreads: true
    says: an NVLink of this GPU failed
    runbook: &nvlink Drain the node, reset its GPUs, test the links, and return it. If it recurs, check the link's cable.
    source: &nvlink5 NVIDIA Xid Catalog, NVLink 5 decoding, reduced to fatal or not
  nvlink-fatal:
    xid: [144-148, 150]
    fatal: true
    action: reset
    echo: true
    for: 30s
    says: NVLink had a fatal error
    runbook: *nvlink
    source: *nvlink5
  nvlink-nonfatal:
    xid: [144-150]
    fatal: false
    action: record
    says: NVLink had an error that was not fatal
    runbook: If one link keeps doing this, check its cable.
    source: *nvlink5
  nvlink-error:
    xid: [74]
    action: reset
    echo: true
    for: 30s
    says: NVLink had an error
    runbook: *nvlink
    source: *catalog
  recovered:
    xid: [154]
    recovery: [0]
    ends: [nvidia-needs-reset]
    action: record
    says: the driver says that the GPU has recovered
    runbook: Nothing to do.
    source: *driver
  recovery-reset:
    xid: [154]
    recovery: [1, 3, 4]
    metrics: &recovery [DCGM_FI_DEV_GPU_RECOVERY_ACTION]
    equals: [1, 3, 4]
    action: reset
    echo: true
    for: 30s
    says: the driver asks for a reset of the GPU
    runbook: *reset
    source: *driver
  recovery-reboot:
    xid: [154]
    recovery: [2]
    metrics: *recovery
    equals: [2]
    action: reboot
    says: the driver asks for a reboot
    runbook: *reboot
    source: *driver
  recovery-imex:
    xid: [154]
    recovery: [5]
    metrics: *recovery
    equals: [5]
    action: restart-job
    notify: true
    says: the driver asks that the IMEX domain be recovered
    runbook: Stop the job, restart nvidia-imex on the domain's nodes, and start the job again.
    source: *driver
  recovery-unlisted:
    xid: [154]
    recovery: [6-255]
    metrics: *recovery
    above: 5
    action: inspect
    says: the driver asks for a recovery action that no rule lists
    runbook: Drain the node, and do what nvidia-smi -q shows under GPU Recovery Action.
    source: *ours
  xid-undecoded:
    xid: [144-150, 154]
    action: unknown
    notify: true
    says: the number alone does not tell how grave it is
    runbook: Run spareplan health check on the node's kernel log.
    source: *nvlink5
  xid-unlisted:
    action: record
    notify: true
    says: no rule lists this code
    runbook: Look the code up in NVIDIA's catalog, and add it to the site's rules.
    source: *ours
  sxid-fabric:
    sxid: [10003, 12020, 22003, 22011, 23001-23017]
    action: reboot
    spreads: true
    says: an NVSwitch had an error that is fatal to the whole fabric
    runbook: *reboot
    source: &fabric NVIDIA Fabric Manager User Guide
  sxid-nonfatal:
    sxid: [11004, 11012, 11021-11023, 12021, 12023, 12028, 15008, 15011, 19049, 19055, 19057, 19059, 19062,
           19065, 19068, 19071, 19084, 20001, 20009, 20012, 22013, 24001-24003]
    fatal: false
    action: record
    says: an NVSwitch had an error that was not fatal
    runbook: Nothing to do now.
    source: *fabric
  sxid-fatal:
    action: reset
    spreads: true
    says: an NVSwitch port had a fatal error
    runbook: Drain the node, stop Fabric Manager, reset all GPUs and switches, start it again, test, and return it.
    source: *fabric

  # GPUs: dcgm-exporter's other metrics, and the same fields of nvidia-smi
  row-remap-failure:
    metrics: [DCGM_FI_DEV_ROW_REMAP_FAILURE]
    above: 0
    action: inspect
    says: the GPU could not replace a bad row of memory
    runbook: Drain the node and run NVIDIA's field diagnostic. If it confirms the fault, replace the GPU.
    source: NVIDIA's policy for returning GPUs
  gpu-memory-worn:
    metrics: [DCGM_FI_DEV_SRAM_EXCEEDED, DCGM_FI_DEV_MEMORY_UNREPAIRABLE]
    above: 0
    action: inspect
    says: the GPU's memory has more faults than it can repair
    runbook: Drain the node and run NVIDIA's field diagnostic. If it confirms the fault, replace the GPU.
    source: &nvml The fields of NVIDIA's NVML and DCGM
  remap-pending:
    metrics: [DCGM_FI_DEV_ROW_REMAP_PENDING, DCGM_FI_DEV_PAGE_RETIRED_PENDING]
    above: 0
    action: reset
    says: the GPU goes on using a bad part of itself until it is reset
    runbook: *reset
    source: *nvml
  double-bit-errors:
    metrics: [DCGM_FI_DEV_ECC_DBE_VOL_TOTAL]
    above: 0
    for: 1min
    action: reset
    says: the GPU's memory has had uncorrectable errors since its last reset
    runbook: *reset
    source: *ours
  rows-remapped:
    metrics: [DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS, DCGM_FI_DEV_RETIRED_DBE]
    rises_by: 1
    action: record
    says: the GPU set bad memory aside
    runbook: Reset the GPU when it is next idle, so that this takes effect.
    source: *ours
  dcgm-health:
    metrics: [DCGM_EXP_GPU_HEALTH_STATUS]
    above: 10
    for: 2min
    action: reset
    echo: true
    says: one of DCGM's health watches fails
    runbook: Run dcgmi health -c for the cause. Then reset the GPU, test it, and return the node.
    source: DCGM's results are 0 for pass, 10 for a warning and 20 for a failure
  gpu-hot:
    metrics: [DCGM_FI_DEV_GPU_TEMP]
    above: 92
    for: 2min
    action: inspect
    says: the GPU is too hot
    runbook: &hot Check the node's fans or coolant hoses, and the temperature of the rack's supply.
    source: *ours
  gpu-memory-hot:
    metrics: [DCGM_FI_DEV_MEMORY_TEMP]
    above: 95
    for: 2min
    action: record
    notify: true
    says: the GPU's memory is hot enough to slow it
    runbook: *hot
    source: *ours
  gpu-braked:
    metrics: &clock-events [DCGM_FI_DEV_CLOCKS_EVENT_REASONS]
    bits: [6, 7]
    for: 2min
    action: inspect
    says: heat or the power supply has made the GPU cut its clocks by half or more
    runbook: Drain the node. Check its fans or coolant hoses, its power supplies and their cables.
    source: *nvml
  gpu-slowed:
    metrics: *clock-events
    bits: [3, 5]
    for: 2min
    action: record
    notify: true
    yields_to: gpu-braked
    says: the GPU has lowered its clocks to protect itself, which slows every job that it is part of
    runbook: *hot
    source: *nvml
  gpu-fabric-down:
    metrics: &fabric-status [DCGM_FI_DEV_FABRIC_MANAGER_STATUS]
    equals: [4]
    for: 5min
    action: inspect
    says: the GPU has not joined the NVLink fabric, so CUDA cannot use it
    runbook: &fabric-manager Check that nvidia-fabricmanager runs and has the driver's version, and read its log.
    source: *nvml
  gpu-fabric-waiting:
    metrics: *fabric-status
    equals: [1, 2]
    for: 5min
    action: record
    notify: true
    says: the GPU waits for Fabric Manager, although some healthy rack systems always report this
    runbook: *fabric-manager
    source: *nvml
  gpu-fabric-unhealthy:
    metrics: &fabric-health [DCGM_FI_DEV_FABRIC_HEALTH_SUMMARY]
    equals: [2]
    for: 2min
    echo: true
    action: reset
    says: the GPU's NVLink fabric is unhealthy
    runbook: *nvlink
    source: *nvml
  gpu-fabric-degraded:
    metrics: *fabric-health
    equals: [3]
    for: 2min
    action: record
    notify: true
    says: the GPU's NVLink fabric has less than its full bandwidth
    runbook: Look for a link that is down with nvidia-smi nvlink -s, and check the switch trays.
    source: *nvml
  pcie-narrow:
    action: record
    notify: true
    says: the link is narrower than it can be, which slows copies to the GPU
    runbook: Unless the slot has no more lanes, reseat the GPU and its riser when the node is next idle.
    source: *ours
  gpu-link-errors:
    metrics: [DCGM_FI_DEV_PCIE_REPLAY_COUNTER, DCGM_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL,
              DCGM_FI_DEV_NVLINK_CRC_DATA_ERROR_COUNT_TOTAL, DCGM_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL,
              DCGM_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL, amd_pcie_replay_count]
    rises_by: 1000
    within: 10min
    action: record
    notify: true
    says: a link of the GPU keeps sending again
    runbook: Test the GPU's bandwidth when it is next idle, and reseat it if that is low.
    source: *ours
  gpu-throttled-long:
    metrics: [DCGM_FI_DEV_THERMAL_VIOLATION]
    rises_by: 60000000000
    within: 10min
    action: record
    notify: true
    says: &throttled heat has kept the GPU's clocks down for a minute or more
    runbook: *hot
    source: *ours
  gpu-throttled-seconds:
    metrics: [DCGM_FI_DEV_GPU_THERMAL_THROTTLE_SECONDS_TOTAL]
    rises_by: 60
    within: 10min
    action: record
    notify: true
    says: *throttled
    runbook: *hot
    source: *ours
  no-gpus:
    action: unknown
    for: 5min
    notify: true
    says: the state of its GPUs is unknown
    runbook: Check the GPUs' exporter and its list of fields. If some nodes have no GPU, give this rule the action none.
    source: *ours
  gpus-missing:
    action: unknown
    for: 5min
    notify: true
    says: a GPU may have failed before its exporter started
    runbook: Compare nvidia-smi -L or amd-smi list with lspci, and run spareplan health check on the node's kernel log.
    source: *ours
  stale:
    within: 5min
    action: unknown
    notify: true
    says: the exporter serves stale values
    runbook: Restart dcgm-exporter and its host engine.
    source: *ours

  # GPUs: AMD's device metrics exporter
  amd-memory-errors:
    metrics: [amd_gpu_ecc_uncorrect_total]
    above: 0
    for: 1min
    action: reboot
    says: the GPU has had uncorrectable errors since its driver was loaded
    runbook: &amd Drain the node, save amd-smi metric --ecc and amd-smi bad-pages, reboot, test, and return it.
    source: &amd-exporter AMD's device metrics exporter, list of metrics
  amd-unhealthy:
    metrics: [amd_gpu_health]
    below: 1
    for: 1min
    action: inspect
    yields_to: amd-memory-errors
    says: AMD's exporter calls the GPU unhealthy
    runbook: Drain the node. Look for the cause in the kernel log, the exporter's log and amd-smi metric --ecc.
    source: *amd-exporter
  amd-hot:
    metrics: [amd_gpu_junction_temperature, amd_gpu_memory_temperature]
    above: 100
    for: 2min
    action: record
    notify: true
    says: the GPU is hot enough to slow down
    runbook: *hot
    source: *ours

  # GPUs: dcgmi diag. A pattern is searched for in "TEST: ERROR".
  diag-reset:
    diag_codes: [4, 6, 57, 81, 83, 85, 125, 127, 128]
    diag_errors: ['remappings are pending', '[Pp]ending (retired page|page retirements)', 'volatile double-bit',
                  'double-bit ECC error has', 'uncontained error', 'requires (a )?reset']
    action: reset
    says: the GPU needs a reset
    runbook: *reset
    source: &dcgm The error codes and messages of DCGM's diagnostic
  diag-reboot:
    diag_codes: [120, 126]
    diag_errors: ['fallen off the bus', 'requires (a )?reboot']
    action: reboot
    says: the node needs a reboot
    runbook: *reboot
    source: *dcgm
  diag-setting:
    diag_codes: [25, 28, 29, 55, 60, 72, 84]
    diag_errors: ['^(Persistence Mode|Environment Variables|Graphics Processes):', 'Persistence mode for GPU',
                  'performance-limiting environment', 'graphics contexts open', 'ECC is not enabled',
                  'Enforced power limit', 'rows were remapped']
    action: record
    says: it is about a setting or a finished repair, and no fault of the hardware
    runbook: Do what the message says, and run the diagnostic again.
    source: *dcgm
  diag-failed:
    diag_codes: [7-9, 20, 80, 108, 112, 118, 123, 132]
    diag_errors: ['^(Page Retirement|Inforom|Fabric Manager)', 'row remapping failed', 'row remap limit', 'retired pages',
                  'corrupt InfoROM', 'SRAM Threshold', 'number of devices NVML returns', '[Ff]abric ?[Mm]anager']
    action: inspect
    says: the hardware did not pass
    runbook: Drain the node and run dcgmi diag -r 3 again. If it fails again, save nvidia-bug-report.sh for the vendor.
    source: *dcgm
  diag-not-run:
    diag_codes: [18, 21-24, 26, 27, 32, 37, 44, 47-49, 53, 56, 67, 68, 73, 78, 82, 89-91, 96, 97, 117, 124, 130]
    diag_errors: ['^([Ss]oftware|Denylist|Blacklist|NVML Library|CUDA \w+ Library|Permissions and OS)',
                  'Couldn.t allocate', 'Cannot allocate', 'out of memory', 'aborted early', 'internal error during',
                  'Cannot open library', 'could not be accessed', 'does not have permissions', 'MCUTIL',
                  'busy or unavailable']
    action: unknown
    notify: true
    says: the test could not run, so it says nothing of the hardware
    runbook: Stop what else uses the GPUs, correct what the message names, and run the diagnostic again as root.
    source: *dcgm
  diag-warning:
    action: record
    says: the test did not fail
    runbook: Read the warning, and run dcgmi diag -r 3 when the node is next idle.
    source: *dcgm

  # InfiniBand and RoCE: node_exporter
  no-links:
    action: unknown
    for: 5min
    notify: true
    says: the state of the links is unknown
    runbook: Check node_exporter's infiniband collector. On a site with no such links, give this rule the action none.
    source: node_exporter leaves out what it cannot read
  rail-lost:
    action: inspect
    for: 1min
    says: the node has lost a rail
    runbook: &cable Drain the node. Check the port with ibstat and mlxlink, then its cable, transceiver and switch port.
    source: *ours
  rail-slow:
    action: record
    for: 1min
    notify: true
    says: the rail will slow every job that crosses it
    runbook: *cable
    source: *ours
  link-flapping:
    metrics: [node_infiniband_link_downed_total]
    rises_by: 3
    within: 1h
    action: inspect
    says: the link is flapping
    runbook: *cable
    source: *ours
  link-failing:
    metrics: &errors [node_infiniband_symbol_error_total, node_infiniband_port_errors_received_total,
                      node_infiniband_local_link_integrity_errors_total,
                      node_infiniband_excessive_buffer_overrun_errors_total]
    rises_by: 1000
    within: 10min
    action: inspect
    says: the link's errors are rising fast
    runbook: *cable
    source: *ours
  link-errors:
    metrics: *errors
    rises_by: 10
    within: 1h
    action: record
    notify: true
    says: the link's errors are rising
    runbook: &clean Clean or change the cable when the node is next idle.
    source: *ours
  link-retraining:
    metrics: [node_infiniband_link_error_recovery_total]
    rises_by: 3
    within: 1h
    action: record
    notify: true
    says: the link keeps having to recover
    runbook: *clean
    source: *ours
  fabric-errors:
    metrics: [node_infiniband_port_receive_remote_physical_errors_total,
              node_infiniband_local_ack_timeout_errors_total, node_infiniband_packet_sequence_errors_total,
              node_infiniband_implied_nak_seq_errors_total]
    rises_by: 1000
    within: 10min
    action: record
    notify: true
    says: packets are lost or damaged on the way, which need not be this node's fault
    runbook: Look for a bad link between switches, and on RoCE check PFC and ECN along the path.
    source: *ours
  link-counter-full-4:
    metrics: [node_infiniband_local_link_integrity_errors_total, node_infiniband_excessive_buffer_overrun_errors_total]
    equals: [15]
    action: record
    notify: true
    says: &full the counter has stopped at its ceiling, so further errors go unseen
    runbook: &clear Clear the port's counters with perfquery -R, and watch whether they rise again.
    source: &iba The widths of InfiniBand's PortCounters, which are 4, 8 or 16 bits and do not wrap
  link-counter-full-8:
    metrics: [node_infiniband_link_downed_total, node_infiniband_link_error_recovery_total]
    equals: [255]
    action: record
    notify: true
    says: *full
    runbook: *clear
    source: *iba
  link-counter-full-16:
    metrics: [node_infiniband_symbol_error_total, node_infiniband_port_errors_received_total,
              node_infiniband_port_receive_remote_physical_errors_total]
    equals: [65535]
    action: record
    notify: true
    says: *full
    runbook: *clear
    source: *iba

  # The kernel log, beside Xids. A pattern is searched for in the message, and may name its part.
  nvidia-init-failed:
    drivers: ['NVRM:']
    lines: ['RmInitAdapter failed', 'rm_init_adapter failed', 'This PCI I/O region assigned to your NVIDIA device is invalid']
    action: reboot
    says: the driver could not start the GPU, so jobs cannot see it
    runbook: &nvidia-reboot Drain the node, save nvidia-bug-report.sh, reboot, test, and return it. If it recurs, reseat the GPU.
    source: *driver
  nvidia-needs-reboot:
    drivers: ['NVRM:', nvidia-uvm]
    lines: [NV_ERR_GPU_IS_LOST, 'global fatal error']
    action: reboot
    says: the driver has lost a GPU or cannot go on
    runbook: *nvidia-reboot
    source: *driver
  nvidia-needs-reset:
    drivers: ['NVRM:']
    lines: [NV_ERR_RESET_REQUIRED, 'GPU likely needs to be reset']
    action: reset
    says: the driver says that a GPU needs a reset
    runbook: *reset
    source: *driver
  nvidia-mismatch:
    drivers: ['NVRM:']
    lines: ['API mismatch']
    action: record
    notify: true
    says: a program's driver library has another version than the kernel module
    runbook: If the node's driver was upgraded, reboot it. Otherwise a container brings a library of its own.
    source: *driver
  amd-worn:
    drivers: [amdgpu]
    lines: ['Saved bad pages \d+ reaches threshold', 'RAS records:\d+ exceed threshold', 'Replace this GPU',
            'Critical Temperature Fault', 'GPU over temperature range']
    action: inspect
    says: the GPU has too many bad pages of memory, or has overheated
    runbook: Drain the node, save amd-smi bad-pages, check the GPU's cooling, and ask the vendor.
    source: &linux The driver's source in Linux 6.1 and 6.12
  amd-fault:
    drivers: [amdgpu]
    lines: ['uncorrectable hardware error ?\(\w+\) detected', '\b[1-9]\d* (new )?uncorrectable hardware errors',
            'Uncorrectable error detected in UMC', '[Pp]oison (is consumed|consumption is issued)',
            'GPU reset\(\d+\) failed', 'GPU Recovery Failed', 'ASIC reset failed', 'device lost from bus',
            'Fatal error during GPU init', 'SMU is in hanged state', 'SMU: response:0xFFFFFFFF']
    action: reboot
    says: the GPU has had an error that it could not correct, or could not be started or reset
    runbook: *amd
    source: *linux
  amd-application:
    drivers: [amdgpu]
    lines: ['no-retry page fault', 'retry page fault', 'ring \S+ timeout', 'GPU reset begin']
    action: restart-job
    says: a job's work on the GPU was lost, which a program can cause by itself
    runbook: Restart the job. If different jobs meet this on the same GPU, test it.
    source: *linux
  amd-corrected:
    drivers: [amdgpu]
    lines: ['\b[1-9]\d* (new )?(correctable|deferred) hardware errors', 'GPU is throttled', 'exceeds 90% of threshold']
    action: record
    says: the GPU still works
    runbook: If this keeps coming, test the GPU when it is next idle.
    source: *linux
  nic-dead:
    drivers: [mlx5_core]
    lines: ['health compromised', 'Fatal error \d+ detected', 'health recovery (failed|flow aborted)',
            'firmware internal error', 'unrecoverable hardware error', 'PCI slot is unavailable',
            'timeout\. Will cause a leak of a command resource', 'Firmware over \d+ MS in \S+ state, aborting',
            'mlx5_(init_one|load_one|pci_init) failed']
    action: reboot
    says: the network adapter's firmware has stopped working
    runbook: Drain the node, save mstdump, reboot, check the port with ibstat, and return it. If it recurs, replace the adapter.
    source: *linux
  nic-recovered:
    drivers: [mlx5_core]
    lines: ['health recovery succeeded']
    ends: [nic-dead]
    action: record
    notify: true
    says: the network adapter works again, but its connections were lost
    runbook: Restart the jobs that used it. If it recurs, update its firmware.
    source: *linux
  nic-module:
    drivers: [mlx5_core]
    lines: ['Port module event\[error\].*', 'High temperature on sensors', 'TX timeout detected']
    action: record
    notify: true
    says: the adapter, its transceiver or its cable has trouble, and the port may go down
    runbook: Check the port with mlxlink, and the adapter's airflow.
    source: *linux
  pcie-fatal:
    drivers: &pcie ['AER:', 'PCIe Bus Error', 'DPC:', 'pciehp:', 'device inaccessible']
    lines: ['Uncorrect(ed|able) \(Fatal\) error( message)? received(:| from) (?P<part>[0-9a-f]+:[0-9a-f:.]+)',
            'Uncorrect(ed|able) \(Fatal\)', 'ERR_FATAL (detected|received)', 'unmasked uncorrectable error detected']
    action: reboot
    says: a PCIe link has had a fatal error, so the device behind it cannot be trusted
    runbook: Drain the node, name the device with lspci -s, reboot, test, and return it. If it recurs, reseat the device.
    source: *linux
  pcie-device-lost:
    drivers: [device inaccessible]
    lines: ['^(nvidia|amdgpu|mlx5_core) \S+ .*device inaccessible']
    action: reboot
    says: a GPU or a network adapter no longer answers on its PCIe link
    runbook: Drain the node, reboot, test, and return it. If it recurs, reseat the device.
    source: *linux
  pcie-nonfatal:
    drivers: *pcie
    lines: ['Uncorrect(ed|able) \(Non-Fatal\) error( message)? received(:| from) (?P<part>[0-9a-f]+:[0-9a-f:.]+)',
            'Uncorrect(ed|able) \(Non-Fatal\)', 'device recovery failed', 'can.t recover', 'containment event',
            'Slot\(\S+\): (Link Down|Card not present)', 'device inaccessible']
    action: record
    notify: true
    says: a PCIe device lost a transaction or its link. If it failed, its own driver says so too
    runbook: Name the device with lspci -s, and test it when the node is next idle.
    source: *linux
  pcie-corrected:
    drivers: *pcie
    lines: ['Correct(ed|able) error( message)? received(:| from) (?P<part>[0-9a-f]+:[0-9a-f:.]+)',
            'severity=Correct(ed|able)']
    action: record
    says: the link corrected the error
    runbook: If there are thousands, reseat the device when the node is next idle.
    source: *linux
  # The firmware's boot error record has no number in braces before it, as the running kernel's records have.
  host-earlier-boot:
    drivers: [Hardware Error]
    lines: ['^\[Hardware Error\]: event severity: \w+']
    action: record
    notify: true
    says: the firmware kept this record from before the last boot. Some machines show one at every boot
    runbook: If the node went down by itself, find the cause in the BMC's event log.
    source: *linux
  host-uncorrected:
    drivers: &memory [EDAC, Hardware Error, 'Memory failure:', 'MCE: Killing', 'mce: Uncorrected']
    # In a bank's status, b and f are the digits with the bits for valid, uncorrected and enabled.
    lines: ['UE (?<=\d UE )(?:\S+ )*?on (?P<part>[^(]+)(?= \()', 'Machine Check Exception: \w+ Bank \d+',
            'Machine Check: \w+ Bank \d+: [bf][0-9a-f]{15}', 'Uncorrected hardware memory error',
            'Uncorrected, software \w+ error', 'System Fatal error', 'event severity: fatal',
            'due to hardware memory corruption', 'recovery action for .*']
    metrics: [node_edac_uncorrectable_errors_total]
    above: 0
    action: inspect
    says: the host's memory, CPU or bus has had an error that it could not correct
    runbook: Drain the node. Find the DIMM or CPU with ras-mc-ctl --errors or in the BMC's event log, and replace it.
    source: *linux
  host-corrected:
    drivers: *memory
    lines: ['CE (?<=\d CE )(?:\S+ )*?on (?P<part>[^(]+)(?= \()', 'DIMM location: (?P<part>(?!not present).*\S)',
            'Machine check events logged', 'Machine Check: \w+ Bank \d+', '(Corrected|Deferred) error, no action required',
            'event severity: (corrected|recoverable)']
    metrics: [node_edac_correctable_errors_total]
    rises_by: 100
    within: 1h
    action: record
    notify: true
    says: the hardware corrected or contained the error
    runbook: If one DIMM keeps doing this, replace it when the node is next idle.
    source: *linux
  hardware-error-detail:
    drivers: [Hardware Error]
    lines: ['Hardware Error\]: .*']
    action: record
    says: it is part of the record of a hardware error, whose severity another line gives
    runbook: Read the whole record in the kernel log, or with ras-mc-ctl --errors.
    source: *linux
  cpu-stuck:
    drivers: [soft lockup, hard LOCKUP]
    lines: ['soft lockup - CPU', 'hard LOCKUP on cpu']
    action: record
    notify: true
    says: a CPU was stuck in the kernel, often in a driver that waits for a device
    runbook: Read the stack that follows it. If it keeps coming, drain the node and reboot it.
    source: *linux
  cpu-hot:
    drivers: [cpu clock]
    lines: ['temperature (is )?above threshold, cpu clock (is )?throttled']
    action: record
    says: the CPU has slowed down because of heat
    runbook: *hot
    source: *linux
  # Users mount images, media and network volumes of their own, whose errors are not the node's.
  disk-not-ours:
    drivers: &disk [nvme nvme, '@ LBA', 'error, dev', error on dev, EXT4-fs, XFS (, BTRFS, md/raid, Device offlined]
    lines: ['(dev |device |\()(loop|sr|fd|nbd|rbd)\d+', 'operation not supported error']
    action: none
    says: it is about an image, a removable medium or a network volume
    runbook: Nothing to do.
    source: *ours
  drive-lost:
    drivers: *disk
    lines: ['Disabling device after reset failure', 'Removing after probe failure', 'not ready; aborting initialisation',
            'critical medium error', '(?P<part>nvme\d+n\d+): .*Unrecovered Read Error', 'Device offlined',
            'Cannot continue operation', 'Disk failure on (?P<part>\w+) detected, failing array']
    action: inspect
    says: the drive is gone, or cannot read what it stored
    runbook: Drain the node. Check the drive with nvme smart-log or smartctl, and replace it.
    source: *linux
  file-system-down:
    drivers: *disk
    lines: ['Remounting filesystem read-only', 'Shutting down filesystem', 'shut down due to log error', 'forced readonly']
    action: inspect
    says: the file system takes no more writes after an error
    runbook: Drain the node. Check its drive, repair the file system, and reboot.
    source: *linux
  drive-errors:
    drivers: *disk
    lines: ['QID \d+ timeout, [a-z]+( controller| polled)?', 'controller is down; will reset', 'not ready; aborting reset',
            'I/O error(?=, dev)',
            'Disk failure on (?P<part>\w+), disabling device', 'EXT4-fs error']
    action: record
    notify: true
    says: the drive or its file system has had errors, and may be failing
    runbook: Check the drive with nvme smart-log or smartctl, and its array in /proc/mdstat.
    source: *linux
  # What working drivers print, although it has a word for an error or is logged as one.
  kernel-noise:
    drivers: &watched ['NVRM:', nvidia-nvswitch, nvidia-nvlink, nvidia-uvm, nvidia-peermem, amdgpu, mlx5_core, infiniband mlx5,
                       'AER:', 'DPC:', EDAC, 'Memory failure:', nvme nvme, '@ LBA', 'error, dev', error on dev,
                       EXT4-fs, XFS (, BTRFS, md/raid,
                       nvidia 00, 'nvidia: probe', bnxt_en 00, bnxt_re, efa 00, cxi_core, cxi_ss1, hfi1 00, ionic 00]
    lines: ['error containment capabilities', 'Shutdown timeout set to', 'D3 entry latency', 'errors=(remount-ro|continue|panic)',
            'module verification failed', '\b0 (new )?\w+ hardware errors', 'Abort status: 0x0\b', 'NV_ERR_NO_MEMORY',
            'Failed to set affinity', 'ECC is disabled', 'Direct firmware load for', 'Failed to setup vendor infoframe',
            'Invalid Field in Command', 'errs: wr 0, rd 0, flush 0, corrupt 0', '\+0x[0-9a-f]+/0x', 'Modules linked in',
            'ommand line:']
    action: none
    says: working drivers print it too
    runbook: Nothing to do.
    source: *linux
  kernel-unlisted:
    drivers: *watched
    lines: ['(?i)\b(?:err(?:ors?)?|fa(?:il(?:ed|ures?|s)?|tal|ult)|time(?:out|d out)|corrupt\w*|un(?:able|recoverable)|not responding)\b']
    action: record
    notify: true
    says: no rule knows this error
    runbook: Read the lines around it. If it matters here, or is only noise, add it to the site's rules.
    source: *ours

  # A job's output. The names in job_errors are those of sources/job_log.py, by which a run blames a node too.
  job-gpu-error:
    job_errors: [gpu-memory, nvlink]
    action: reset
    says: that rank's GPU has had an error that it could not correct
    runbook: Find the rank's node. Drain it, reset the GPU, test it, and return it.
    source: &cuda The error strings of CUDA, HIP and NCCL
  job-gpu-lost:
    job_errors: [gpu-lost]
    action: reboot
    says: that rank's node has lost a GPU
    runbook: *nvidia-reboot
    source: *cuda
  job-hardware:
    action: inspect
    says: that rank's node has lost a network port, or its Fabric Manager does not run
    runbook: Find the rank's node. Drain it, and check ibstat and nvidia-fabricmanager.
    source: *cuda
  job-program:
    action: restart-job
    says: it is the program's own error, and the node can go on
    runbook: Correct the program, and start the job again.
    source: *cuda
  job-unknown:
    action: unknown
    says: both a bug and a bad node can cause this
    runbook: Run spareplan health check on the node's kernel log, and spareplan health probe on the node.
    source: *cuda
  job-echo:
    action: restart-job
    says: a peer died or hung, so the cause is not in this output
    runbook: Look for the first error in the other ranks' output.
    source: *cuda

  # Cooling: Redfish
  leak:
    messages: [LeakDetectedCritical]
    action: evacuate
    by_hand: true
    says: coolant is leaking
    runbook: Send someone to the racks now. Close the loop's valves, cut power to what is wet, and call facilities.
    source: &dmtf DMTF's Redfish schemas and Environmental message registry
  leak-warning:
    messages: [LeakDetectedWarning]
    action: inspect
    says: coolant may be leaking
    runbook: Send someone to look at the detector now.
    source: *dmtf
  leak-detector:
    messages: [LeakDetectorFailure, LeakDetectorDisconnected]
    action: unknown
    notify: true
    says: a leak would go unseen
    runbook: Reconnect or replace the detector.
    source: *dmtf
  pump-failed:
    messages: [PumpFailed]
    action: evacuate
    for: 10s
    yields_to: pump-degraded
    says: no other pump is known to work
    runbook: &cooling Call facilities now. Check the unit's pumps, valves and level, and power the racks down if it cannot cool them.
    source: *dmtf
  pump-degraded:
    action: inspect
    says: the unit still pumps, with less or nothing in reserve
    runbook: Have the pump replaced today, and watch flow and pressure until then.
    source: *ours
  coolant-critical:
    messages: [PressureBelowLowerCriticalThreshold, PressureAboveUpperCriticalThreshold, PressureCritical,
               FlowRateBelowLowerCriticalThreshold, FlowRateCritical]
    action: evacuate
    for: 10s
    says: the racks are losing their cooling
    runbook: *cooling
    source: *dmtf
  coolant-level-low:
    messages: [FluidLevelCritical]
    action: evacuate
    for: 10s
    says: the unit is running out of coolant
    runbook: Call facilities now. Look for a leak, and power the racks down if the unit cannot cool them.
    source: *dmtf
  pressure-low:
    readings: [SupplyPressurekPa]
    below: 50
    action: evacuate
    for: 10s
    says: the coolant has lost its pressure
    runbook: *cooling
    source: *ours
  pressure-falling:
    readings: [SupplyPressurekPa]
    falls_by: 30%
    within: 2min
    action: inspect
    says: the coolant's pressure is falling
    runbook: Look for a leak or a failing pump now.
    source: *ours
  flow-low:
    readings: [FlowLitersPerMinute]
    below: 10
    action: evacuate
    for: 10s
    says: the coolant hardly flows
    runbook: *cooling
    source: *ours
  coolant-hot:
    readings: [SupplyTemperatureCelsius]
    above: 50
    action: evacuate
    for: 10s
    says: the coolant is too hot to cool the racks
    runbook: Call facilities now. Check the facility's water on the unit's primary side.
    source: *ours
  cooling-critical:
    action: inspect
    says: the cooling unit needs a person
    runbook: Read the unit's own alarms, and call facilities.
    source: *dmtf
  cooling-warning:
    messages: [PressureBelowLowerCautionThreshold, PressureWarning, PressureNoLongerCritical,
               PressureAboveLowerCriticalThreshold]
    action: record
    notify: true
    says: it is a warning, and the racks are still cooled
    runbook: Read the unit's own alarms today.
    source: *dmtf
  cooling-normal:
    messages: [LeakDetectedNormal, PumpRestored, PressureNormal, FlowRateNormal]
    action: none
    says: it is back to normal
    runbook: Nothing to do.
    source: *dmtf
  redfish-event:
    action: record
    says: it is not about cooling
    runbook: Read the event on the device that sent it.
    source: *dmtf

  # Power: Network UPS Tools
  on-battery:
    ups_status: [OB]
    action: evacuate
    for: 2min
    says: mains power is lost
    runbook: Check that the generator starts. Shut the racks down before the battery is empty.
    source: &nut Network UPS Tools, status tokens
  battery-low:
    below: 300
    action: evacuate
    says: the battery is nearly empty
    runbook: &shutdown Shut the racks down now, storage last.
    source: The token LB; the 300 s of runtime are Spareplan's own choice
  power-off:
    ups_status: [FSD, OFF]
    action: evacuate
    says: its output is off, or about to be
    runbook: *shutdown
    source: *nut
  ups-calibrating:
    ups_status: [CAL]
    action: record
    says: it is testing its battery, which is no outage
    runbook: Nothing to do.
    source: *nut
  ups-warning:
    ups_status: [BYPASS, OVER, RB, ALARM, LB]
    action: record
    notify: true
    says: it might not carry the racks through an outage
    runbook: Read ups.alarm with upsc, and call facilities.
    source: *nut

  # Alertmanager, jobs and the engine
  alert:
    action: record
    says: Alertmanager reports it
    runbook: Look up the alert in Alertmanager, and mend its cause.
    source: The alert's label spareplan_action, if it has one
  unhandled-alert:
    action: record
    notify: true
    says: it is critical, and no rule says what to do about it
    runbook: Look up the alert in Alertmanager, and mend its cause. To have its node drained next time, give the alert the label spareplan_action.
    source: An alert whose severity is critical, or whose label spareplan_action names no action
  hung:
    within: 30min
    action: restart-job
    notify: true
    says: it seems to be hung
    runbook: Take stack dumps of its ranks, check its nodes' links, and restart it from its last checkpoint.
    source: *ours
  run-stalled:
    for: 5min
    action: record
    notify: true
    says: the run holds its nodes and does no work, or has no supervisor
    runbook: The dashboard and `spareplan status` show what it waits for.
    source: *ours
  store-late:
    for: 5min
    action: record
    notify: true
    says: the store has missed a checkpoint
    runbook: Check with `spareplan ckpt scan` that the job still saves. If it does, start the `spareplan ckpt sync` that copies to this store.
    source: *ours
  store-emptied:
    for: 5min
    action: record
    notify: true
    says: the store held a good copy, and holds none now
    runbook: Check its mount, and whether its copies were deleted. `spareplan ckpt list` shows what is left.
    source: *ours
  store-unknown:
    for: 5min
    action: record
    notify: true
    says: what the store could restore is unknown
    runbook: Check its mount or its endpoint, and the credentials. `spareplan doctor` tests them.
    source: *ours
  store-test-failed:
    action: record
    notify: true
    says: the store has failed its test restore
    runbook: Find the damaged copy with `spareplan ckpt verify`, and test again.
    source: *ours
  node-flapping:
    rises_by: 3
    within: 1h
    action: record
    notify: true
    says: the node is flapping
    runbook: Check the node's management network and the load on its kubelet or slurmd.
    source: *ours
  unknown-rack:
    action: record
    notify: true
    says: a fault there would save none of its jobs
    runbook: Correct racks under facility in the cluster file. `spareplan status` lists the engine's racks.
    source: *ours

  # The kit and the spare nodes
  under-plan:
    action: record
    notify: true
    says: there is less in reserve than the plan counts on
    runbook: Order parts or speed up repairs. `spareplan kit` shows what is left.
    source: The plan of the cluster file
  under-forecast:
    action: record
    notify: true
    says: the reserve may run out within a week
    runbook: Hurry open orders and repairs. `spareplan kit` shows what is left.
    source: The failure rates of the cluster file, and the journal's outages
  stock-unknown:
    action: record
    notify: true
    says: a part was used, and the records cannot say how many are left
    runbook: Count the parts on the shelf, and record that with `spareplan kit count`.
    source: The journal's records of the kit
