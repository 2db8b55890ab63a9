import base64
import json
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener


def fetch(url, body=None, password=None, **headers):
    """The status and the text. With a body, it is a POST."""
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    if password:
        headers["Authorization"] = (
            "Basic " + base64.b64encode(f"shardmill:{password}".encode()).decode()
        )
    data = None if body is None else json.dumps(body).encode()
    request = Request(url, data, {"Content-Type": "application/json", **headers})
    try:
        with build_opener(ProxyHandler({})).open(request, timeout=60) as response:
            return response.status, response.read().decode()
    except HTTPError as error:
        return error.code, error.read().decode()
