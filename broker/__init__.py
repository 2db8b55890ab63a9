"""What every process agrees on: settings, queues, specs, the ledger, the embedded server."""
