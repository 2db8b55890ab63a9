"""The local cluster's worker: `python -m shardmill.workers URL POOLS`, the latter as JSON."""

import gc
import json
import sys

if __name__ == "__main__":
    gc.disable()  # Imports make little garbage, so collecting it only delays the start.
    from shardmill.broker.address import Address
    from shardmill.tasks.api.device import Device
    from shardmill.workers.supervisor import Supervisor, pools_for

    url, order = sys.argv[1], json.loads(sys.argv[2])
    order["devices"] = [Device(*device) for device in order["devices"]]
    Supervisor(Address(url), pools_for(**order)).run()
