"""Stand-ins for Azure Blob Storage and Google Cloud Storage, on loopback.

Each gives made-up credentials, so that no client looks for real ones or for a metadata service.
"""

import base64
import contextlib
import hmac
import json
import os
import shutil
import subprocess
import time
from email.utils import formatdate

import requests

from tests.s3_server import free_port

AZURITE = "azurite@3.35.0"
_ACCOUNT, _KEY = "testing", b"testing-secret"


@contextlib.contextmanager
def _running(command, url, **variables):
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env={**os.environ, **variables}, **quiet) as process:
        try:
            deadline = time.monotonic() + 120
            while True:
                with contextlib.suppress(requests.ConnectionError):
                    requests.get(url, timeout=30)
                    break
                assert process.poll() is None and time.monotonic() < deadline, command
                time.sleep(0.1)
            yield
        finally:
            process.kill()


@contextlib.contextmanager
def azurite(folder):
    """Gives the URL of a container, its storage options, and the variables that open it."""
    if not (program := shutil.which("azurite-blob")):
        subprocess.run(["npm", "install", "--silent", "--prefix", folder, AZURITE], check=True)
        program = f"{folder}/node_modules/.bin/azurite-blob"
    port, key = free_port(), base64.b64encode(_KEY).decode()
    endpoint = f"http://127.0.0.1:{port}/{_ACCOUNT}"
    flags = ["--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent"]
    command = [program, "--blobHost", "127.0.0.1", "--blobPort", str(port), *flags]
    with _running(command, endpoint, AZURITE_ACCOUNTS=f"{_ACCOUNT}:{key}"):
        headers = {"x-ms-date": formatdate(usegmt=True), "x-ms-version": "2023-11-03"}
        lines = ["PUT", *[""] * 11, *(f"{name}:{value}" for name, value in headers.items())]
        lines += [f"/{_ACCOUNT}/{_ACCOUNT}/bucket", "restype:container"]
        signature = base64.b64encode(hmac.digest(_KEY, "\n".join(lines).encode(), "sha256"))
        headers["Authorization"] = f"SharedKey {_ACCOUNT}:{signature.decode()}"
        made = requests.put(f"{endpoint}/bucket?restype=container", headers=headers, timeout=30)
        made.raise_for_status()
        options = {"endpoint_url": endpoint, "account": _ACCOUNT}
        yield "az://bucket", options, {"AZURE_STORAGE_ACCOUNT_KEY": key}


def google_on(endpoint, bucket):
    """As `azurite`, on an S3 server: Google's XML API is S3's but for its conditional writes."""
    account = dict.fromkeys(("client_email", "private_key", "private_key_id"), "")
    variables = {
        "GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps({**account, "disable_oauth": True}),
        "GOOGLE_BEARER_TOKEN": "testing",
    }
    return f"gs://{bucket}", {"endpoint_url": endpoint}, variables
