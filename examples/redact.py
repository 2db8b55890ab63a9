"""Replace the names in each text with their labels, as a function for map.

Run it in this folder. ner finds the names, and keeps each text beside them:

    shardmill ner corpus/ -o entities/ --keep text
    shardmill map entities/ -o redacted/ --function redact:redact --option labels=PERSON,ORG
"""

from typing import Any


def redact(record: dict[str, Any], labels: str = "PERSON") -> dict[str, Any]:
    text = record["text"]
    names = [entity for entity in record["entities"] if entity["label"] in labels.split(",")]
    for name in reversed(names):  # From the end, so that the earlier offsets stay true.
        text = f"{text[: name['start']]}[{name['label']}]{text[name['end'] :]}"
    return {"text": text, "redacted": len(names)}
