"""The node agent: the program on each node of a run that starts, watches and stops the node's worker.

It reads orders and writes reports through one of two transports:

    wrapper.py RUN_FOLDER ALLOCATION NODE_VARIABLE [--gone]   `FolderTransport`, on Slurm and the local engine
    wrapper.py COMMAND...                                     `PodTransport`, as a pod's entrypoint

Each run gets its own copy of this package, zipped into one file named `FILE_NAME`, so upgrading Spareplan
does not touch a run in progress. It must need nothing but Linux and the standard library of Python 3.9, and
so its imports are relative.
"""

import signal

FILE_NAME = "wrapper.py"
"""The name of a run's copy. Running jobs and users' manifests depend on it."""
SUPERVISOR_LOG = "logs/supervisor.log"
"""In the run's folder, for what standby supervisors say."""
ORDERS_VERSION = 3
"""The newest version of a pod's orders that this agent understands."""
SAVE_NOW = signal.SIGURG
"""Makes the worker save without word from the supervisor. Any process that does not catch it ignores it."""
PREFLIGHT_VARIABLE = "SPAREPLAN_PREFLIGHT"
"""Holds a pod's preflight command. Unlike the pod's orders, its variables cannot be changed."""
WORKER_PYTHON_VARIABLE = "SPAREPLAN_WORKER_PYTHON"
"""Tells a preflight command which Python the worker's command names, if it names one."""
PAIR_TEST_S = 300.0
"""The longest that one round of pair tests may take on a node."""
GRACE_S = 5.0
"""The time between SIGTERM and SIGKILL for a worker that is not saving."""
WORKER_ID_VARIABLE = "SPAREPLAN_WORKER_ID"
"""The variable that holds a worker's id, unique on its host. A dead agent's orphans are found by it."""
