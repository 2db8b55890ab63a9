"""The local cluster's worker. Its arguments are the broker's URL, its pools and its imports."""

import gc
import json
import sys

if __name__ == "__main__":
    gc.disable()  # Imports make little garbage, so collecting it only delays the start.
    from shardmill.workers.capacity import keep_libraries_to_one_thread

    keep_libraries_to_one_thread()
    from shardmill.broker.address import Address
    from shardmill.tasks.api.device import Device
    from shardmill.tasks.jobs.map.importing import allow
    from shardmill.workers.pools import pools_for
    from shardmill.workers.supervisor import Supervisor

    allow(*json.loads(sys.argv[3]))
    url, order = sys.argv[1], json.loads(sys.argv[2])
    order["devices"] = [Device(*device) for device in order["devices"]]
    Supervisor(Address(url), pools_for(**order)).run()
