"""What can be waited for."""

SCHEDULE = "schedule"
MOUNTS = "mounts"
DEPLOY = "deploy"
CONDUCT = "conduct"
SERVICE_RECORDS = "services"
STRANGERS = "strangers"
DELETED_RUNS = "deleted"


def of_run(run_id: str) -> str:
    return f"run:{run_id}"


def of_instance(instance_id: str) -> str:
    return f"instance:{instance_id}"
