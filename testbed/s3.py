"""A real S3 server on loopback: conda-forge's build of MinIO."""

import os
import subprocess
import urllib.request
from pathlib import Path

from fraudgate_stream.demo.programs import find_program
from fraudgate_stream.demo.redis_server import free_port, wait_for_port
from testbed.deployment import wait_until

BUCKET = "archive"
REGION, KEY_ID, SECRET = "us-east-1", "testbed", "testbed-secret"


class S3Server:
    """Holds one bucket, and keeps its port and its data across restarts."""

    def __init__(self, folder):
        self._folder = Path(folder)
        self._address = f"127.0.0.1:{free_port()}"

    def archive_settings(self, prefix):
        """The `[archive]` keys. All are explicit, so no client looks for AWS or its credentials."""
        return {
            "path": f"s3://{BUCKET}/{prefix}",
            "s3_endpoint": f"http://{self._address}",
            "s3_region": REGION,
            "s3_access_key_id": KEY_ID,
            "s3_secret_access_key": SECRET,
        }

    def storage_options(self):
        """The same, for polars and deltalake."""
        return {
            "aws_endpoint_url": f"http://{self._address}",
            "aws_region": REGION,
            "aws_access_key_id": KEY_ID,
            "aws_secret_access_key": SECRET,
            "aws_allow_http": "true",
        }

    def start(self):
        data, log = self._folder / "data", self._folder / "minio.log"
        (data / BUCKET).mkdir(parents=True, exist_ok=True)
        command = [find_program("minio", "minio-server"), "server", data, "--quiet"]
        command += ["--address", self._address, "--certs-dir", self._folder / "certs"]
        environment = {
            "PATH": os.environ["PATH"],
            "HOME": str(self._folder),
            "MINIO_ROOT_USER": KEY_ID,
            "MINIO_ROOT_PASSWORD": SECRET,
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",  # it would ask its makers for a newer release
        }
        with log.open("ab") as output:
            self.process = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
        wait_for_port(int(self._address.rpartition(":")[2]), self.process, log)
        wait_until(self._is_ready)

    def _is_ready(self):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(f"http://{self._address}/minio/health/cluster", timeout=5):
                return True
        except OSError:
            return False

    def stop(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
