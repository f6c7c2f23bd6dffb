"""What EC2 and cloud-init add to a VM that boots."""

import json
import secrets

from tests.support.simulated import guests


class Guest(guests.Guest):
    def __init__(self, cloud, script, on_shutdown):
        super().__init__(cloud, script, on_shutdown)
        self._tokens = set()

    def variables(self, metadata_url):
        return {"AWS_EC2_METADATA_SERVICE_ENDPOINT": metadata_url}

    def metadata(self, method, path, headers):
        """Version 2."""
        if (method, path) == ("PUT", "/latest/api/token"):
            if "X-aws-ec2-metadata-token-ttl-seconds" not in headers:
                return 400, ""
            token = secrets.token_hex()
            self._tokens.add(token)
            return 200, token
        if headers.get("X-aws-ec2-metadata-token") not in self._tokens:
            return 401, ""
        if (method, path) == ("GET", "/latest/meta-data/spot/instance-action") and self.notice:
            return 200, json.dumps(self.notice)
        return 404, ""
