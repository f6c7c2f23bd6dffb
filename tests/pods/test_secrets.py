import secrets

from tests.support import leaks
from tests.support.docker_engine import PASSWORD, REGISTRY, USERNAME
from tests.support.kubernetes.installation import SMALL
from tests.support.serving import Served


def test_secrets_reach_a_pods_pull_its_variables_and_its_probe(moorage):
    moorage.cluster.publish(image := moorage.cluster.make_image(f"{REGISTRY}/guarded:1"))
    values = {"registry": PASSWORD, "page": secrets.token_hex()}
    for name, value in values.items():
        moorage.client.secrets.set(name, value)
    served = Served(
        moorage,
        image=image,
        registry_auth={"username": USERNAME, "password": "${{ secrets.registry }}"},
        env={"PAGE": "${{ secrets.page }}.txt"},
        commands=['mkdir /tmp/www && cd /tmp/www && echo found >"$PAGE"', "exec httpd -f -p 8000"],
        probes=[{"type": "http", "url": "/${{ env.PAGE }}", "interval": "1s"}],
        files=[],
        port=8000,
        resources=SMALL,
    )
    assert served.apply().ready().ask(f"/{values['page']}.txt").body == b"found\n"
    assert (
        leaks.places_with(values["page"], {"pods": str(moorage.items()).encode(), **leaks.server_files(moorage)}) == []
    )
