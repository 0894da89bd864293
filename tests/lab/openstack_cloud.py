"""An OpenStack project on loopback, after the API reference: Keystone, Nova, Glance, Cinder and Neutron.

It pages every list, can throttle, and refuses what a cloud refuses. Its servers are only records.
"""

import json
import re
import threading
import uuid
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode, urlsplit

from tests.lab.openstack_catalogue import catalogue

PROJECT, PASSWORD, TOKEN = "5f1e" * 8, "cloud-password-1", "lab-token"
PAGE = 2
# By service type: the version's path, and its microversions.
SERVICES = {
    "identity": ("v3", None),
    "compute": ("v2.1", ("2.1", "2.96")),
    "image": ("v2", None),
    "block-storage": ("v3", ("3.0", "3.70")),
    "network": ("v2.0", None),
}


class RefusalError(Exception):
    pass


class _Handler(BaseHTTPRequestHandler):
    def _serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length") or 0))
        with self.server.cloud.lock:
            try:
                status, reply = self.server.cloud.answer(
                    self.command, self.path, self.headers, json.loads(body or "{}")
                )
            except RefusalError as refusal:
                status, reply = refusal.args[0], {"error": {"code": refusal.args[0], "message": refusal.args[1]}}
        data = json.dumps(reply).encode()
        self.send_response(status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(data),
            "X-Subject-Token": TOKEN,
        }.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_POST = do_PUT = _serve  # noqa: N815

    def log_message(self, *_):
        pass


class OpenStack:
    def __init__(self, folder):
        self.lock, self.requests = threading.Lock(), []
        self.records = defaultdict(list, catalogue())
        self.quota = {
            "compute": {name: {"limit": it, "in_use": 0, "reserved": 0} for name, it in (("cores", -1), ("gpus", 2))},
            "block-storage": {"gigabytes": {"limit": 1000, "in_use": 0, "reserved": 0}},
        }
        self.versions = dict(SERVICES)
        self.refuse = {}  # by a part of the path, the statuses of its next answers
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.cloud, self.url = self, f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        self.auth = {"auth_url": f"{self.url}/identity/v3", "username": "lab", "password": PASSWORD}
        self.auth |= {"project_id": PROJECT, "user_domain_name": "Default"}
        clouds = {"lab": {"auth": self.auth, "region_name": "ru-1"}, "wrong": {"auth": {**self.auth, "password": "no"}}}
        (folder / "clouds.yaml").write_text(json.dumps({"clouds": clouds}))
        self.env = {"OS_CLIENT_CONFIG_FILE": str(folder / "clouds.yaml"), "no_proxy": "127.0.0.1"}

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def _endpoint(self, service):
        return f"{self.url}/{service}/{self.versions[service][0]}"

    def _version(self, service):
        path, micro = self.versions[service]
        version = {"id": path if "." in path else f"{path}.0", "status": "CURRENT"}
        version["links"] = [{"rel": "self", "href": f"{self._endpoint(service)}/"}]
        return {**version, "min_version": micro[0], "version": micro[1]} if micro else version

    def _token(self, body):
        if body["auth"]["identity"]["password"]["user"]["password"] != PASSWORD:
            raise RefusalError(401, "The request you have made requires authentication.")
        endpoints = {it: {"interface": "public", "region": "ru-1", "url": self._endpoint(it)} for it in SERVICES}
        catalog = [{"type": it, "name": it, "endpoints": [endpoint]} for it, endpoint in endpoints.items()]
        named = {"id": PROJECT, "name": "lab", "domain": {"id": "default", "name": "Default"}}
        return {"token": {"expires_at": "2999-01-01T00:00:00Z", "catalog": catalog, "project": named, "user": named}}

    def answer(self, method, target, headers, body):
        url = urlsplit(target)
        service, _, *path = *url.path.strip("/").split("/"), *[""] * (url.path.strip("/").count("/") == 0)
        self.requests.append((method, target))
        if not path:
            return 200, {"version": self._version(service)} if _ else {"versions": [self._version(service)]}
        if path == ["auth", "tokens"]:
            return 201, self._token(body)
        if headers.get("X-Auth-Token") != TOKEN:
            raise RefusalError(401, "The request you have made requires authentication.")
        for part, statuses in self.refuse.items():
            if part in target and statuses:
                status = statuses.pop(0)
                raise RefusalError(status, "Policy doesn't allow this." if status == 403 else "Try again later.")
        if method == "GET":
            return 200, self._get(service, path, dict(parse_qsl(url.query)), url.path, headers)
        return 200, self._change(method, path, body)

    def _find(self, kind, identity):
        for record in self.records[kind]:
            if record["id"] == identity:
                return record
        raise RefusalError(404, f"{kind} {identity} could not be found.")

    def _get(self, service, path, query, here, headers):
        kind = path[0].replace("-", "_").removeprefix("os_")
        if kind == "quota_sets":
            return {"quota_set": {"id": PROJECT, **self.quota[service]}}
        if kind == "availability_zone":
            return {"availabilityZoneInfo": self.records["zones"]}
        if path[-1] == "os-extra_specs":
            return {"extra_specs": self._find(kind, path[1])["extra_specs"]}
        kind = "volume_types" if kind == "types" else kind
        if path[1:] not in ([], ["detail"]):
            return self._find(kind, path[1]) if service == "image" else {kind[:-1]: self._find(kind, path[1])}
        found = [
            it for it in self.records[kind] if all(str(it.get(k, v)).lower() == v.lower() for k, v in query.items())
        ]
        if kind == "flavors" and int(re.sub(r".*\.", "", headers.get("OpenStack-API-Version", "2.1"))) < 61:
            found = [{name: it for name, it in flavor.items() if name != "extra_specs"} for flavor in found]
        start = found.index(next(it for it in found if it["id"] == query["marker"])) + 1 if "marker" in query else 0
        page = {kind: found[start : start + PAGE]}
        if found[start + PAGE :]:
            rest = f"{here}?{urlencode({**query, 'marker': page[kind][-1]['id']})}"
            links = {f"{kind.replace('volume_types', 'volume_type')}_links": [{"rel": "next", "href": self.url + rest}]}
            page |= {"next": rest.removeprefix("/image")} if service == "image" else links
        return page

    def _add(self, kind, record):
        self.records[kind].append({"id": str(uuid.uuid4()), "project_id": PROJECT, "status": "ACTIVE", **record})
        return self.records[kind][-1]

    def _plug(self, subnet, device, owner):
        fixed = [{"subnet_id": subnet["id"], "ip_address": f"10.77.0.{len(self.records['ports']) + 1}"}]
        port = {"network_id": subnet["network_id"], "fixed_ips": fixed, "device_id": device, "device_owner": owner}
        return self._add("ports", port)

    def _boot(self, server):
        self._find("flavors", server["flavorRef"])
        network = self._find("networks", server["networks"][0]["uuid"])
        subnet = next(it for it in self.records["subnets"] if it["network_id"] == network["id"])
        address = self._plug(subnet, server["id"], "compute:nova")["fixed_ips"][0]["ip_address"]
        server["addresses"] = {network["name"]: [{"addr": address, "version": 4, "OS-EXT-IPS:type": "fixed"}]}
        server |= {"flavor": {"id": server["flavorRef"]}, "image": "", "metadata": {}, "tags": server.get("tags", [])}

    def _float(self, floating):
        floating.setdefault("floating_ip_address", "203.0.113.7")
        if floating.get("port_id"):
            port = self._find("ports", floating["port_id"])
            floating["fixed_ip_address"] = port["fixed_ips"][0]["ip_address"]
            (addresses,) = self._find("servers", port["device_id"])["addresses"].values()
            addresses.append({"addr": floating["floating_ip_address"], "version": 4, "OS-EXT-IPS:type": "floating"})

    def _change(self, method, path, body):
        kind = path[0].replace("-", "_").removeprefix("os_")
        if path[-1] == "action":
            self._find(kind, path[1])["bootable"] = body["os-set_bootable"]["bootable"]
            return {}
        if path[-1] == "add_router_interface":
            return {
                "port_id": self._plug(self._find("subnets", body["subnet_id"]), path[1], "network:router_interface")[
                    "id"
                ]
            }
        if kind == "security_group_rules":
            unset = dict.fromkeys(
                ("protocol", "port_range_min", "port_range_max", "remote_ip_prefix", "remote_group_id")
            )
            rules = [self._add(kind, {**unset, **it}) for it in body.get(kind) or [body[kind[:-1]]]]
            self._find("security_groups", rules[0]["security_group_id"])[kind] += rules
            return {kind: rules, kind[:-1]: rules[0]}
        record = self._find(kind, path[1]) if method == "PUT" else self._add(kind, {})
        record |= body[kind[:-1]]
        defaults = {
            "keypairs": {"id": record.get("name")},
            "volumes": {"status": "available", "bootable": False},
            "security_groups": {"security_group_rules": record.get("security_group_rules", [])},
        }
        record |= defaults.get(kind, {})
        if kind == "servers":
            self._boot(record)
        if kind == "floatingips":
            self._float(record)
        return {kind[:-1]: record}
