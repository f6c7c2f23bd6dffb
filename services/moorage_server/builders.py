"""What each service takes of the settings. A process imports only the services that it hosts."""

import hashlib
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from ipaddress import ip_network

from moorage.config.server import Settings
from moorage.config.to_backend import backend_spec
from moorage.units import GB
from moorage_chassis.rpc import addresses
from moorage_chassis.service import Chassis, Service
from moorage_clouds.policy import CloudPolicy
from moorage_server.layout import Layout
from moorage_server.network import HOSTS_PORT, side_of
from moorage_server.wiring import key


def build(name: str, chassis: Chassis, settings: Settings, layout: Layout, envoy: str = "") -> Service:
    """`envoy` is the API's address, where Envoy does not run beside the services."""
    builders: dict[str, Callable[[Chassis, Settings], Service]] = {
        "accounts": _accounts,
        "offers": _offers,
        "instances": partial(_instances, layout=layout, envoy=envoy),
        "volumes": partial(_volumes, layout=layout),
        "jobs": _jobs,
        "logs": _logs,
        "proxy": partial(_proxy, layout=layout),
        "metrics": _metrics,
        "ledger": _ledger,
        "gateway": _gateway,
        "console": partial(_console, layout=layout, envoy=envoy),
    }
    return builders[name](chassis, settings)


def _accounts(chassis: Chassis, settings: Settings) -> Service:
    from moorage_accounts import policy, service

    rules = policy.Policy(
        projects=[project.name for project in settings.projects],
        users_create_projects=settings.default_permissions.allow_non_admins_create_projects,
        managers_set_secrets=settings.default_permissions.allow_managers_manage_secrets,
    )
    return service.build(chassis, rules)


def _offers(chassis: Chassis, settings: Settings) -> Service:
    from moorage_offers import policy, service

    rules = policy.Policy(
        folder=settings.catalog,
        refresh_interval=timedelta(seconds=settings.price_refresh),
        backends={project.name: list(map(backend_spec, project.backends)) for project in settings.projects},
    )
    return service.build(chassis, rules)


def _instances(chassis: Chassis, settings: Settings, layout: Layout, envoy: str) -> Service:
    from moorage_instances import policy, service
    from moorage_server.authority import Authority
    from moorage_server.exposure import HOSTS_SOCKET, Exposure

    exposure, ca = Exposure(settings), Authority(layout.keys).certificate
    for_hosts = addresses.shifted(envoy, HOSTS_PORT) if envoy else HOSTS_SOCKET
    gateway = policy.Gateway(exposure.public_address, settings.port, exposure.tls, ca, for_hosts)
    rules = policy.Policy(
        heartbeat_interval=timedelta(seconds=settings.heartbeat_interval),
        silence_limit=timedelta(seconds=settings.silence_limit),
        gateway=gateway,
        clouds=_cloud_policy(settings, layout),
        max_offers=settings.max_offers_tried,
        provisioning_timeout=timedelta(seconds=settings.provisioning_timeout or 0) or None,
        shutdown_after=timedelta(seconds=settings.shutdown_after),
        sample_interval=timedelta(seconds=settings.sample_interval),
        dcgm_port=settings.dcgm_port,
        users_change_own_hosts=settings.default_permissions.allow_non_admins_manage_ssh_fleets,
    )
    return service.build(chassis, rules)


def _volumes(chassis: Chassis, settings: Settings, layout: Layout) -> Service:
    from moorage_volumes import service

    return service.build(chassis, _cloud_policy(settings, layout))


def _cloud_policy(settings: Settings, layout: Layout) -> CloudPolicy:
    return CloudPolicy(
        installation=hashlib.sha256(key(layout, "installation").encode()).hexdigest()[:16],
        poll_interval=timedelta(seconds=settings.heartbeat_interval),
        list_lag=timedelta(seconds=settings.cloud_lag),
        sweep_interval=timedelta(seconds=settings.sweep_interval),
    )


def _jobs(chassis: Chassis, settings: Settings) -> Service:
    from moorage_jobs import policy, service

    rules = policy.Policy(
        default_image=settings.default_image,
        default_nvcc_image=settings.default_nvcc_image,
        default_docker_image=settings.default_docker_image,
        max_upload_size=int(settings.max_upload_size * GB),
        log_quota=int(settings.log_quota * GB),
        start_timeout=timedelta(seconds=settings.start_timeout),
        sample_interval=timedelta(seconds=settings.sample_interval),
        keep_samples=timedelta(seconds=settings.keep_samples),
        keep_runs=timedelta(seconds=settings.keep_runs or 0) or None,
        keep_uploads=timedelta(seconds=settings.keep_uploads),
    )
    return service.build(chassis, rules)


def _logs(chassis: Chassis, settings: Settings) -> Service:
    from moorage_logs import service

    return service.build(chassis, timedelta(seconds=settings.keep_logs or 0) or None)


def _proxy(chassis: Chassis, settings: Settings, layout: Layout) -> Service:
    from moorage_chassis.envoy.names import RELAY_CLUSTER
    from moorage_proxy import policy, service
    from moorage_server.authority import Authority
    from moorage_server.exposure import Exposure

    exposure = Exposure(settings)
    rules = policy.Policy(
        listening=policy.Listening(
            settings.host, settings.gateway_http_port, settings.gateway_https_port, settings.port + 1
        ),
        limits=policy.Limits(
            max_body_size=max(1, int(settings.max_body_size * GB)),
            idle_timeout=timedelta(seconds=settings.request_idle_timeout),
            close_timeout=timedelta(seconds=settings.request_close_timeout),
            wake_timeout=timedelta(seconds=settings.wake_timeout),
        ),
        wake_queue=settings.wake_queue,
        api_address=exposure.public_address or exposure.own_address,
        api_ca=Authority(layout.keys).certificate,
        api_has_tls=exposure.tls,
        relay=side_of(chassis.wiring.listen, RELAY_CLUSTER),
        acme_directory=settings.acme_directory,
        acme_ca=settings.acme_ca,
        is_replicated=not addresses.is_socket(chassis.wiring.listen),
    )
    return service.build(chassis, rules)


def _metrics(chassis: Chassis, settings: Settings) -> Service:
    from moorage_metrics import policy, service

    rules = policy.Policy(
        sample_interval=timedelta(seconds=settings.sample_interval),
        keep_samples=timedelta(seconds=settings.keep_samples),
        keep_summaries=timedelta(seconds=settings.keep_summaries),
    )
    return service.build(chassis, rules)


def _ledger(chassis: Chassis, settings: Settings) -> Service:
    from moorage_ledger import service

    keep_events = timedelta(seconds=settings.keep_events or 0) or None
    return service.build(chassis, list(map(ip_network, settings.webhook_networks)), keep_events)


def _gateway(chassis: Chassis, settings: Settings) -> Service:
    from moorage_gateway import service

    return service.build(chassis)


def _console(chassis: Chassis, settings: Settings, layout: Layout, envoy: str) -> Service:
    from moorage_console import policy, service
    from moorage_gateway.parts import PAGES_CLUSTER
    from moorage_server.authority import Authority
    from moorage_server.exposure import Exposure

    exposure, wiring = Exposure(settings), chassis.wiring
    tls = policy.Tls(Authority(layout.keys).certificate, settings.tls_certificate) if exposure.tls else None
    pages = side_of(wiring.listen, PAGES_CLUSTER)
    return service.build(policy.Policy(pages, wiring.identity, envoy or exposure.own_address, tls))
