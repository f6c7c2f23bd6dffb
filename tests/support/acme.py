"""Pebble, a real ACME server, on loopback, with a DNS server that leads every name there."""

import json
import os
import ssl
import subprocess
from contextlib import contextmanager

from moorage_server.authority import Authority
from tests.support.needs import program
from tests.support.serving import ask
from tests.support.waiting import free_port, until


@contextmanager
def pebble(folder, http_port, *, lifetime):
    """Gives the server's settings for it, and a TLS context that trusts what it issues."""
    port, dns = free_port(), free_port()
    own = str(Authority(folder).certify(["127.0.0.1"], folder))
    config = {"listenAddress": f"127.0.0.1:{port}", "managementListenAddress": f"127.0.0.1:{port + 1}"}
    config |= {"certificate": own, "privateKey": own, "httpPort": http_port, "certificateValidityPeriod": lifetime}
    (folder / "pebble.json").write_text(json.dumps({"pebble": config}))
    off = [word for flag in ("-http01", "-https01", "-tlsalpn01", "-defaultIPv6") for word in (flag, "")]
    commands = (
        [program("pebble-challtestsrv"), "-dns01", f"127.0.0.1:{dns}", "-management", f"127.0.0.1:{dns + 1}", *off],
        [program("pebble"), "-config", folder / "pebble.json", "-dnsserver", f"127.0.0.1:{dns}"],
    )
    variables = {**os.environ, "PEBBLE_VA_NOSLEEP": "1", "PEBBLE_WFE_NONCEREJECT": "0"}
    with (folder / "pebble.log").open("w") as log:
        processes = [subprocess.Popen(command, env=variables, stdout=log, stderr=log) for command in commands]
    try:
        trust = ssl.create_default_context(cafile=folder / "ca.crt")
        root = until(lambda: _root(port + 1, trust), "Pebble's start")
        settings = {"acme_directory": f"https://127.0.0.1:{port}/dir", "acme_ca": str(folder / "ca.crt")}
        yield settings, ssl.create_default_context(cadata=root)
    finally:
        for process in processes:
            process.kill()
            process.wait()


def _root(port, trust):
    try:
        return ask(port, "/roots/0", host="127.0.0.1", tls=trust).body.decode()
    except ConnectionError:
        return ""
