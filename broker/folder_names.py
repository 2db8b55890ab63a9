"""The names in a job's output folder."""

WORK = "_work"
OWNER = f"{WORK}/owner"
ALIVE = f"{WORK}/.alive"
PLAN = f"{WORK}/plan.json"
MODEL = f"{WORK}/model"
INDEX = f"{WORK}/index.json"
ERRORS = "errors.jsonl"
MANIFEST = "manifest.json"
REPORT = "report.html"


def work_file(stage: str, number: int, kind: str) -> str:
    return f"{WORK}/{stage}-{number}.{kind}"


#: In an output folder: the records that a client sent, until the job no longer needs them.
UPLOADS = ".records"


def is_upload(path: str) -> bool:
    return f"/{UPLOADS}/" in path
