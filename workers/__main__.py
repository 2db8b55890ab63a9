"""The local cluster's worker: `python -m shardmill.workers URL JOB SLOTS`, with 0 for default."""

import gc
import sys

if __name__ == "__main__":
    gc.disable()  # Imports make little garbage, so collecting it only delays the start.
    from shardmill.broker.address import Address
    from shardmill.broker.specs import SPECS
    from shardmill.workers.node import Node, pools_for

    url, job, slots = sys.argv[1:]
    Node(Address(url), pools_for([SPECS[job]], int(slots))).run()
