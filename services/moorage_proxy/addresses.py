"""Where users reach a service."""

from collections.abc import Iterator
from urllib.parse import urlsplit

from moorage_proxy.landscape import MODELS_HOST, Landscape, Site, local_hostname, models_of, models_path_of, path_of
from moorage_proxy.policy import Policy


def urls_of(site: Site, policy: Policy) -> list[str]:
    project, name, server = site.record.project, site.record.name, _server(policy)
    urls = [f"{_origin(site.hostname, policy, https=site.has_https)}/"] if site.front else []
    urls.append(f"{server}{path_of(project, name)}/")
    if urlsplit(server).hostname in ("127.0.0.1", "::1", "localhost"):
        urls.append(f"http://{local_hostname(project, name)}:{policy.listening.paths_port}/")
    return urls


def model_urls_of(site: Site, policy: Policy) -> list[str]:
    if not site.record.ingress.HasField("model"):
        return []
    urls = [f"{_origin(site.front.models_hostname, policy, https=site.front.has_https)}/v1"] if site.front else []
    return [*urls, f"{_server(policy)}{models_path_of(site.record.project)}/"]


def problems_of(site: Site, landscape: Landscape) -> Iterator[str]:
    record, ingress = site.record, site.record.ingress
    if site.front is None and (ingress.gateway or ingress.default_gateway):
        yield f"The project has no {f'gateway `{ingress.gateway}`' if ingress.gateway else 'default gateway'}"
    if site.front and record.name == MODELS_HOST:
        yield f"Its name hides the models' endpoint at {site.hostname}"
    if ingress.HasField("model"):
        owner = models_of(each for each in landscape.sites.values() if each.record.project == record.project)
        if (first := owner[ingress.model.name].record).id != record.id:
            yield f"`{first.name}` has a model of the same name, and gets the requests for it"


def _server(policy: Policy) -> str:
    host, _, port = policy.api_address.rpartition(":")
    return f"http{'s' * policy.api_has_tls}://{host}:{int(port) + 1}"


def _origin(hostname: str, policy: Policy, *, https: bool) -> str:
    scheme, port, usual = (
        ("https", policy.listening.https_port, 443) if https else ("http", policy.listening.http_port, 80)
    )
    return f"{scheme}://{hostname}" + f":{port}" * (port != usual)
