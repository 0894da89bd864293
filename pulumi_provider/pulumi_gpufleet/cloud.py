"""Reading an OpenStack project through openstacksdk, which finds the credentials in clouds.yaml or OS_ variables."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any

from ansible_collections.gpufleet.llm.plugins.module_utils._model.errors import GpufleetError

from .inputs import CloudServer
from .provider_base import optional

Record = dict[str, Any]
_RETRIES = 6  # with waits that double from half a second


def _records(resources: Iterable[Any]) -> list[Record]:
    return [it.to_dict(computed=False) for it in resources]


class Cloud:
    def __init__(self, connection: Any) -> None:
        self._connection = connection

    def _service(self, name: str) -> Any:
        proxy = getattr(self._connection, name)
        proxy.status_code_retries, proxy.retriable_status_codes = _RETRIES, [429, 502, 503, 504]
        return proxy

    def flavors(self) -> list[Record]:
        compute = self._service("compute")
        # Older clouds list them without their extra specs.
        included = optional("openstack.utils", "openstack").supports_microversion(compute, "2.61")
        return _records(compute.flavors(get_extra_specs=not included))

    def images(self) -> list[Record]:
        return _records(self._service("image").images())

    def volume_types(self) -> list[Record]:
        # The SDK misses this list's link to its next page, but with a limit it asks on until a page is empty.
        return _records(self._service("block_storage").types(limit=1000))

    def volume(self, volume_id: str) -> Record | None:
        try:
            return _records([self._service("block_storage").get_volume(volume_id)])[0]
        except optional("openstack.exceptions", "openstack").NotFoundException:
            return None

    def zones(self, service: str) -> list[str]:
        zones = self._service(service).availability_zones()
        return [zone.name for zone in zones if zone.state.get("available")]

    def networks(self) -> list[Record]:
        return _records(self._service("network").networks())

    def quota(self, service: str) -> Record | None:
        """None where the cloud does not tell. Read raw: the SDK's record drops the keys that a cloud adds for GPUs."""
        project = self._connection.current_project_id
        path = f"/os-quota-sets/{project}" + ("/detail" if service == "compute" else "?usage=true")
        response = self._service(service).get(path)
        if response.status_code in (403, 404, 501):
            return None
        optional("openstack.exceptions", "openstack").raise_from_response(response)
        found: Record | None = response.json().get("quota_set")
        return found

    def server_status(self, server_id: str) -> str:
        try:
            return str(self._service("compute").get_server(server_id).status)
        except optional("openstack.exceptions", "openstack").NotFoundException:
            return "DELETED"


@contextlib.contextmanager
def connected(cloud: str | None, region: str | None) -> Iterator[Cloud]:
    sdk, auth = optional("openstack", "openstack"), optional("keystoneauth1.exceptions", "openstack")
    where = f'the cloud "{cloud}"' if cloud else "OpenStack"
    try:
        with sdk.connect(cloud=cloud, region_name=region, api_timeout=60, app_name="gpufleet") as connection:
            connection.session.get_token()
            yield Cloud(connection)
    except (sdk.exceptions.ConfigException, auth.AuthPluginException) as error:
        hint = "Name an entry of clouds.yaml with cloud= or OS_CLOUD, or set the OS_ variables."
        raise GpufleetError(f"there are no usable credentials for {where}: {error}. {hint}") from None
    except auth.Unauthorized:
        raise GpufleetError(f"{where} refuses the credentials. Check clouds.yaml or the OS_ variables.") from None
    except (sdk.exceptions.SDKException, auth.ClientException) as error:
        raise GpufleetError(f"{where} could not be read: {error}") from None


def server_status(server: CloudServer) -> str:
    with connected(server.cloud, server.region) as cloud:
        return cloud.server_status(server.id)
