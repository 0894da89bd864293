"""What the loopback cloud offers. The right choices are past the first page."""


def _flavor(name, alias=None, **more):
    specs = {"pci_passthrough:alias": alias} if alias else {}
    return {"id": f"f-{name}", "name": name, "vcpus": 8, "ram": 65536, "disk": 0, "extra_specs": specs, **more}


def image(name, **more):
    return {"id": f"i-{name.lower().replace(' ', '-')}", "name": name, "status": "active", "min_disk": 5, **more}


def catalogue():
    return {
        "flavors": [
            _flavor("m1.large"),
            _flavor("g.retired", "rtx4090-24g:1", **{"OS-FLV-DISABLED:disabled": True}),
            _flavor("g.quad", "a100-80g:4"),
            _flavor("g.ampere", "a100-80g:1"),
            _flavor("g.studio", "a5000:1,a5000-audio:1"),
        ],
        "images": [
            image("Debian 12"),
            image("Ubuntu 24.04"),
            image("Ubuntu 22.04 GPU driver 535"),
            image("Appliance"),
            image("Ubuntu 24.04 GPU driver 580", min_disk=90),
        ],
        "volume_types": [{"id": f"t-{it}", "name": it} for it in ("fast.ru-10a", "basic.ru-1a", "fast.ru-1a")],
        "zones": [{"zoneName": "ru-1a", "zoneState": {"available": True}}],
        "networks": [
            {"id": "n-office", "name": "office", "router:external": False},
            {"id": "n-storage", "name": "storage", "router:external": False},
            {"id": "n-public", "name": "public", "router:external": True},
        ],
    }
