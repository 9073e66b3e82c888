"""Real S3 servers on loopback: MinIO for most tests, SeaweedFS and Garage for what they do differently."""

import json
import os
import secrets
import subprocess
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

from tests.labs.cache import installed
from tests.labs.relay import Relay
from tests.labs.servers import free_ports, running

# Made up, in the form that Garage insists on.
KEY_ID = "GK" + "7e57" * 6
SECRET = "5ec2e7" * 10 + "0000"
REGION = "us-east-1"

CLIENT_ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": KEY_ID,
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_REGION": REGION,
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}


@dataclass(frozen=True)
class Server:
    port: int
    ca_bundle: str | None = None

    @property
    def endpoint(self):
        return f"{'https' if self.ca_bundle else 'http'}://127.0.0.1:{self.port}"

    @cached_property
    def client(self):
        """boto3, to see and damage what is stored without the code under test."""
        import boto3
        from botocore.config import Config

        config = Config(
            retries={"total_max_attempts": 1},
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
            proxies={},
        )
        session = boto3.Session(KEY_ID, SECRET, region_name=REGION)
        return session.client("s3", endpoint_url=self.endpoint, config=config, verify=self.ca_bundle)

    def keys_limited_to(self, *actions):
        """The environment variables of temporary keys that may do only these things. MinIO only."""
        import boto3
        from botocore.config import Config

        allowed = {"Effect": "Allow", "Action": actions, "Resource": "arn:aws:s3:::*"}
        session = boto3.Session(KEY_ID, SECRET, region_name=REGION)
        keys = session.client("sts", endpoint_url=self.endpoint, config=Config(proxies={})).assume_role(
            RoleArn="arn:minio:iam:::role/ignored",
            RoleSessionName="test",
            Policy=json.dumps({"Version": "2012-10-17", "Statement": [allowed]}),
        )["Credentials"]
        return {
            "AWS_ACCESS_KEY_ID": keys["AccessKeyId"],
            "AWS_SECRET_ACCESS_KEY": keys["SecretAccessKey"],
            "AWS_SESSION_TOKEN": keys["SessionToken"],
        }

    def new_bucket(self, **options):
        name = f"test-{secrets.token_hex(6)}"
        self.client.create_bucket(Bucket=name, **options)
        return Bucket(self, name)


@dataclass(frozen=True)
class Bucket:
    server: Server
    name: str

    @property
    def client(self):
        return self.server.client

    @property
    def address(self):
        return self.through(self.server)

    def through(self, relay):
        return f"s3://{self.name}/store?endpoint={relay.endpoint}"

    def get(self, key):
        """Keys here are the store's own, without the prefix."""
        return self.client.get_object(Bucket=self.name, Key=f"store/{key}")["Body"].read()

    def put(self, key, content):
        self.client.put_object(Bucket=self.name, Key=f"store/{key}", Body=content)

    def keys(self):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name)
        return sorted(
            entry["Key"].removeprefix("store/") for page in pages for entry in page.get("Contents", [])
        )

    def unfinished_uploads(self):
        """MinIO lists every bucket's unless it is given a whole key, so each is asked for again."""

        def listed(**query):
            return self.client.list_multipart_uploads(Bucket=self.name, **query).get("Uploads", [])

        return [upload for key in {each["Key"] for each in listed()} for upload in listed(Prefix=key)]


def program(name):
    installed("s3/.installed", "micromamba")
    return installed(f"s3/bin/{name}", "micromamba")


def _stores_an_object(server):
    server.new_bucket().put("ready", b"ready" * 1000)


@contextmanager
def running_minio(folder, data=None, ca_bundle=None, port=None):
    """It speaks TLS if `folder` holds certs/public.crt and certs/private.key."""
    server = Server(port or free_ports(1)[0], ca_bundle)
    command = [program("minio"), "server", "--quiet", "--address", f"127.0.0.1:{server.port}"]
    environment = {
        "MINIO_ROOT_USER": KEY_ID,
        "MINIO_ROOT_PASSWORD": SECRET,
        "MINIO_UPDATE": "off",
        "MINIO_BROWSER": "off",
        "MINIO_CALLHOME_ENABLE": "off",
        "MINIO_API_DELETE_CLEANUP_INTERVAL": "5s",
    }
    folders = ["--certs-dir", folder / "certs", data or folder / "data"]
    with running([*command, *folders], folder, environment) as started:
        started.wait_for(lambda: _stores_an_object(server))
        yield server


@contextmanager
def running_seaweedfs(folder):
    master, volume, filer, port = free_ports(4)
    identity = {
        "name": "test",
        "credentials": [{"accessKey": KEY_ID, "secretKey": SECRET}],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    flags = (
        "server -dir=. -ip=127.0.0.1 -ip.bind=127.0.0.1 -master.telemetry=false"
        f" -master.port={master} -master.volumeSizeLimitMB=256 -volume.port={volume} -volume.max=500"
        f" -filer -filer.port={filer} -filer.localSocket=filer.sock"
        f" -s3 -s3.port={port} -s3.port.iceberg=0 -s3.localSocket=s3.sock -s3.config=s3.json"
    )
    server = Server(port)
    with running([program("weed"), *flags.split()], folder, {}) as started:
        started.wait_for(lambda: _stores_an_object(server))
        yield server
    for role, number in {"master": master, "volume": volume, "filer": filer, "s3": port}.items():
        Path(f"/tmp/seaweedfs-{role}-grpc-{number + 10_000}.sock").unlink(
            missing_ok=True
        )  # No flag moves it.


@contextmanager
def running_garage(folder):
    rpc, port = free_ports(2)
    (folder / "garage.toml").write_text(
        f'metadata_dir = "meta"\ndata_dir = "data"\ndb_engine = "sqlite"\nreplication_factor = 1\n'
        f'rpc_bind_addr = "127.0.0.1:{rpc}"\nrpc_public_addr = "127.0.0.1:{rpc}"\n'
        f'rpc_secret = "{secrets.token_hex(32)}"\n'
        f'[s3_api]\ns3_region = "{REGION}"\napi_bind_addr = "127.0.0.1:{port}"\n'
    )
    garage = [program("garage"), "-c", "garage.toml"]

    def ask(*words):
        return subprocess.run(
            [*garage, *words], cwd=folder, check=True, capture_output=True, text=True
        ).stdout

    server = Server(port)
    with running([*garage, "server"], folder, {}) as started:
        started.wait_for(
            lambda: ask("layout", "assign", "-z", "a", "-c", "1G", ask("node", "id", "-q").split("@")[0])
        )
        ask("layout", "apply", "--version", "1")
        ask("key", "import", "--yes", "-n", "test", KEY_ID, SECRET)
        ask("key", "allow", "--create-bucket", KEY_ID)
        started.wait_for(lambda: _stores_an_object(server))
        yield server


@contextmanager
def answering(answer):
    """A web server on loopback for answers that no sound S3 server gives.

    `answer(path)` returns a status and a body. Yields the server's URL and the list of paths asked for.
    """
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.rfile.read(int(self.headers.get("content-length", 0)))
            status, body = answer(self.path)
            body = body.encode() if isinstance(body, str) else body
            self.send_response(status)
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        do_PUT = do_POST = do_CONNECT = do_GET

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", asked
        finally:
            server.shutdown()


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with running_minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture(scope="module")
def seaweedfs(tmp_path_factory):
    """Not kept for longer, since one that holds volumes uses up to a third of a core while it is idle."""
    with running_seaweedfs(tmp_path_factory.mktemp("seaweedfs")) as server:
        yield server


@pytest.fixture(scope="session")
def garage(tmp_path_factory):
    with running_garage(tmp_path_factory.mktemp("garage")) as server:
        yield server


@pytest.fixture
def s3_keys(monkeypatch):
    """The test keys in the environment, and nothing of the developer's own."""
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    for name, value in CLIENT_ENVIRONMENT.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def bucket(minio, s3_keys):
    """A new, empty bucket on MinIO."""
    return minio.new_bucket()


@pytest.fixture
def relay(minio):
    """Reach a bucket by `bucket.through(relay)`."""
    with Relay(minio.port) as started:
        yield started
