"""The units that publish a node's metrics: root writes a file on a timer, and a user with no rights serves it."""

from __future__ import annotations

from .._model.monitoring import Exporter
from .._model.revision import host_port
from .unit import command_line

HOME, FOLDER = "/usr/local/lib/gpufleet-metrics", "/run/gpufleet-metrics"
CORE, REQUEST, METRICS = f"{HOME}/core.zip", f"{HOME}/request.json", f"{FOLDER}/metrics.prom"
READER, TIMER = "gpufleet-metrics-read.service", "gpufleet-metrics-read.timer"
SOCKET, ANSWER = "gpufleet-metrics.socket", "gpufleet-metrics@.service"
# The request is read to its empty line first: closing a socket with data unread would reset the connection.
SERVE = r"""while read -r line && [ ${#line} -gt 1 ]; do :; done
if [ -r "$0" ]; then
printf 'HTTP/1.0 200 OK\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n\r\n'; exec cat "$0"
fi
printf 'HTTP/1.0 503 Not read yet\r\n\r\n'"""
_READER = """\
[Unit]
Description=Read the node's cards and servers into metrics

[Service]
Type=oneshot
ExecStart={command}
StandardInput=file:{request}
StandardOutput=null
StandardError=journal
SyslogIdentifier=gpufleet-metrics
SyslogLevel=err
LogLevelMax=notice
TimeoutStartSec=4min
"""
_TIMER = """\
[Unit]
Description=Read the node's cards and servers from time to time

[Timer]
OnActiveSec=1
OnUnitInactiveSec={interval}
AccuracySec=1

[Install]
WantedBy=timers.target
"""
_SOCKET = """\
[Unit]
Description=The node's metrics for Prometheus

[Socket]
ListenStream={endpoint}
FreeBind=yes
Accept=yes
MaxConnections=16
# A burst of connections would else close the socket for good.
TriggerLimitIntervalSec=0
{admitted}
[Install]
WantedBy=sockets.target
"""
_ANSWER = """\
[Unit]
Description=Answer one scrape of the node's metrics
CollectMode=inactive-or-failed

[Service]
ExecStart={command}
StandardInput=socket
StandardError=journal
DynamicUser=yes
RuntimeMaxSec=30
MemoryMax=32M
LogLevelMax=notice
"""


def metrics_units(exporter: Exporter, address: str, python: str) -> dict[str, str]:
    admitted = f"IPAddressDeny=any\nIPAddressAllow=localhost {' '.join(exporter.allow_from)}\n"
    return {
        READER: _READER.format(command=command_line([python, "-I", CORE]), request=REQUEST),
        TIMER: _TIMER.format(interval=exporter.interval),
        SOCKET: _SOCKET.format(
            endpoint=host_port(address, exporter.port), admitted=admitted if exporter.allow_from else ""
        ),
        ANSWER: _ANSWER.format(command=command_line(["/bin/sh", "-c", SERVE, METRICS])),
    }
