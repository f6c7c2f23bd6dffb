from contextlib import closing
from queue import SimpleQueue

import psutil

from moorage.api.proxy.v1.tunnels_pb2 import Frame, OpenTunnelRequest, Target
from moorage.api.proxy.v1.tunnels_pb2_grpc import TunnelServiceStub
from moorage.wire.channels import with_token
from tests.support.serving import Served
from tests.support.spread import Spread
from tests.support.waiting import PATIENCE, free_ports, is_open, until

HOST = "127.0.0.2"


def test_a_new_tunnel_avoids_an_envoy_that_is_leaving(tmp_path):
    with closing(Spread(tmp_path, [HOST], shutdown_delay=0)) as moorage:
        other = free_ports(4)
        moorage.start_services(HOST)
        moorage.start_envoy()
        moorage.open_up(HOST, f"127.0.0.1:{other}")
        web = Served(moorage)
        web.apply(env={"FIXED": str(web.keys["port"])}).ready()
        replica, token = moorage.client.services.replica(web.name, None), moorage.token
        moorage.start_envoy("other", f"127.0.0.1:{other}")
        moorage.await_answer(other, "/v1/health", b'"SERVING"')

        leaving = psutil.Process(moorage.processes["envoy"].pid)
        leaving.terminate()
        until(lambda: not is_open(moorage.port), "the listener's end")
        with moorage.dial(HOST, "proxy") as channel:
            sent = SimpleQueue()
            sent.put(OpenTunnelRequest(project="main", run=replica.id, target=Target(port=web.keys["port"])))
            frames = TunnelServiceStub(with_token(channel, token)).OpenTunnel(iter(sent.get, None), timeout=PATIENCE)
            next(frames)
            for envoy in leaving.children():
                envoy.kill()  # as the end of its grace would
            leaving.wait(PATIENCE)
            sent.put(OpenTunnelRequest(frame=Frame(data=b"GET / HTTP/1.0\r\n\r\n")))
            assert b" 200 " in next(frame.data for frame in frames if frame.data)
            sent.put(None)
