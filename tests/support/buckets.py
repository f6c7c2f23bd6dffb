"""Servers that speak S3's API, on loopback."""

import itertools
import os
import subprocess
import sys

import boto3
from botocore.config import Config

from tests.support.waiting import free_port, is_open, until

ACCESS_KEY, SECRET_KEY = "AKIATESTBUCKET000001", "the-buckets-secret"
ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": ACCESS_KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "BOTO_CONFIG": os.devnull,
    "NO_PROXY": "*",
    "no_proxy": "*",
}


def keep_boto3_local(monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)


class S3Server:
    def __init__(self, command, port):
        self.url = f"http://127.0.0.1:{port}"
        self._numbers = itertools.count()
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self._process = subprocess.Popen(command, env=os.environ | ENVIRONMENT, **quiet)
        self.client = boto3.Session(ACCESS_KEY, SECRET_KEY, region_name="us-east-1").client(
            "s3", endpoint_url=self.url, config=Config(proxies={})
        )
        try:
            until(lambda: is_open(port), "a listening S3 server")
        except BaseException:
            self.close()
            raise

    def new_bucket(self):
        name = f"bucket-{next(self._numbers)}"
        self.client.create_bucket(Bucket=name)
        return name

    def close(self):
        self._process.kill()
        self._process.wait()


def moto_server():
    port = free_port()
    return S3Server([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)], port)
