"""The local cluster's worker. It loads its libraries, and then takes its order from stdin."""

import gc
import json
import os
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

    order = json.load(sys.stdin)
    if not order["modules"]:  # Only a user's own code prints to the terminal.
        os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    allow(order["modules"], order["folders"])
    devices = [Device(*device) for device in order["pools"].pop("devices")]
    Supervisor(Address(order["url"]), pools_for(**order["pools"], devices=devices)).run()
