"""Find the entities in a database's texts on a Shardmill cluster, and print the commonest.

    export SHARDMILL_BROKER_URL=...
    python examples/bulk.py news.sqlite "SELECT id, body AS text FROM articles" /data/entities

The workers need not see the database, nor this script the output folder. Run it again after a
crash, and it goes on where the job stands.
"""

import sqlite3
import sys
from collections import Counter

from shardmill.client import Client, JobStatus, Ner


def show(status: JobStatus) -> None:
    print(f"\r{status.records.read:,} records", end="", file=sys.stderr)


def main(database: str, query: str, output: str) -> None:
    connection = sqlite3.connect(database)
    connection.row_factory = sqlite3.Row
    with Client() as mill:
        job = mill.submit(Ner(), map(dict, connection.execute(query)), output=output)
        job.wait(progress=show)
        print(file=sys.stderr)
        for failure in job.errors():
            print(f"Record {failure.id}: {failure.error}", file=sys.stderr)
        counts = Counter(entity.text for row in job.results() for entity in row.entities)
    for name, count in counts.most_common(10):
        print(count, name)


if __name__ == "__main__":
    main(*sys.argv[1:])
