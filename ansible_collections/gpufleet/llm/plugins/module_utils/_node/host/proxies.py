"""Which proxy a download goes through. A spec's variable replaces the node's, however either is spelled."""

from __future__ import annotations

import base64
import os
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

# A server gets a clean environment, so that it is the same whoever started it; a download needs these.
NETWORK_VARIABLES = ("HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "SSL_CERT_FILE", "SSL_CERT_DIR")


class ProxyServer(NamedTuple):
    url: str  # without its password, which no error may show
    headers: dict[str, str]


def network_environment(*given: Mapping[str, str]) -> dict[str, str]:
    """The node's variables, less those that are given."""
    wanted = set(NETWORK_VARIABLES) - {name.upper() for env in given for name in env}
    return {name: value for name, value in os.environ.items() if name.upper() in wanted}


def proxy_for(url: str, env: Mapping[str, str]) -> ProxyServer | None:
    # Lower case sorts last, and so wins, as it does with curl.
    settings = {name.lower(): value.strip() for name, value in sorted({**network_environment(env), **env}.items())}
    parts = urlsplit(url)
    if not (proxy := settings.get(f"{parts.scheme}_proxy")):
        return None
    from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]  # slow to import

    if proxy_bypass_environment(parts.netloc, {"no": settings.get("no_proxy", "")}):
        return None
    scheme, __, rest = proxy.rpartition("://")
    account, __, host = rest.rpartition("@")
    headers = {"Proxy-Authorization": f"Basic {base64.b64encode(unquote(account).encode()).decode()}"}
    return ProxyServer(f"{scheme or 'http'}://{host}", headers if account else {})
