from tests.hosts.conftest import BUSYBOX
from tests.support.serving import Served


def test_a_secret_reaches_a_container_on_a_host_and_its_probe(cluster):
    cluster.client.secrets.set("page", "hidden")
    served = Served(
        cluster,
        image=BUSYBOX,
        env={"PAGE": "${{ secrets.page }}.txt"},
        commands=['mkdir /www; echo found >"/www/$PAGE"; exec busybox httpd -f -h /www -p 8002'],
        probes=[{"type": "http", "url": "/${{ env.PAGE }}", "interval": "1s"}],
        files=None,
        instances=["lab-1"],
        port=8002,
    )
    assert served.apply().ready().fetch("/hidden.txt")[0] == "found"
