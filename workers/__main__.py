"""The local cluster's worker: `python -m shardmill.workers URL QUEUE SLOTS`, with 0 for default."""

import gc
import sys

if __name__ == "__main__":
    gc.disable()  # Imports make no garbage, and run a fifth faster without the collector.
    from shardmill.broker.address import Address
    from shardmill.workers.node import Node, pools_for

    url, queue, slots = sys.argv[1:]
    Node(Address(url), pools_for([queue], int(slots))).run()
