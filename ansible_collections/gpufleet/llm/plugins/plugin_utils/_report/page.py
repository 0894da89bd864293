"""The report as one HTML page that needs nothing else."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from datetime import datetime, timezone
from typing import Any

import jinja2

from ...module_utils._model.instance import split_replica

_STYLE = """
:root{color-scheme:light dark;--page:#f5f6f8;--box:#fff;--ink:#1b2330;--dim:#596375;--line:#dde1e8;--track:#e8ebf0;
--good:#2f7d5b;--bad:#b3261e;--warn:#8a5a00}
@media(prefers-color-scheme:dark){:root{--page:#12161c;--box:#1b212a;--ink:#e6eaf0;--dim:#9aa5b5;--line:#303947;
--track:#2a323e;--good:#4fae85;--bad:#f2877f;--warn:#e0b04c}}
*{box-sizing:border-box}
body{margin:0 auto;max-width:1240px;padding:24px;background:var(--page);color:var(--ink);
font:14px/1.45 system-ui,sans-serif;overflow-wrap:anywhere}
h1{margin:0;font-size:22px}h2{margin:24px 0 8px;font-size:16px}h3{margin:0;font-size:14px}
.dim{color:var(--dim);font-weight:400}.bad{color:var(--bad)}.warn{color:var(--warn)}
.box{background:var(--box);border:1px solid var(--line);border-radius:8px;padding:12px}
.grid{display:grid;gap:12px;grid-template-columns:repeat(auto-fill,minmax(min(280px,100%),1fr));align-items:start}
.figures{display:flex;flex-wrap:wrap;gap:12px;margin-top:16px}.figures .box{flex:1 1 140px}
.figures b{display:block;font-size:22px}
.line{display:flex;justify-content:space-between;gap:8px;margin-top:6px;font-size:12px}
.line .dim{flex:none}
.bar{display:flex;height:8px;border-radius:4px;background:var(--track);overflow:hidden}
.bar i{background:var(--good)}.bar i.over{background:var(--bad)}
.card{height:22px;gap:1px}
.card i{padding:0 6px;color:#fff;font:normal 12px/22px system-ui,sans-serif;white-space:nowrap;overflow:hidden;
text-overflow:ellipsis;min-width:0}
ul{margin:0;padding-left:18px}li+li{margin-top:4px}
.scroll{overflow-x:auto}table{width:100%;border-collapse:collapse;overflow-wrap:normal}
th,td{padding:4px 12px 4px 0;text-align:left}th{color:var(--dim);font-weight:500}td{border-top:1px solid var(--line)}
"""

_PAGE = """<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width,initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{{ name or "Servers" }}: gpufleet report</title><style>{{ style|safe }}</style></head><body>
{% macro gauge(label, used, limit, text) %}
<div class="line"><span>{{ label }}</span>
<span class="{{ 'bad' if limit and used > limit else 'dim' }}">{{ text }}</span></div>
{% if limit %}<div class="bar"><i class="{{ 'over' if used > limit }}" style="width:{{ used|share(limit) }}"></i></div>
{% endif %}
{% endmacro %}
{% set nodes = racks|sum(attribute="nodes", start=[]) %}{% set cards = nodes|sum(attribute="cards", start=[]) %}
{% set fallen = on_cpu|selectattr("cards")|list %}{% set unread = nodes|rejectattr("reachable")|list %}
<h1>{{ name or "Servers" }} <span class="dim">gpufleet report</span></h1>
{% if read_at %}<div class="dim">Read {{ read_at|moment }}</div>{% endif %}
<div class="figures">
<div class="box"><b>{{ nodes|length - unread|length }} of {{ nodes|length }}</b>nodes read</div>
<div class="box"><b>{{ cards|selectattr("claims")|list|length }} of {{ cards|length }}</b>cards in use</div>
<div class="box"><b>{{ servers|selectattr("status", "eq", "running")|list|length }} of {{ servers|length }}</b>
servers running</div>
<div class="box"><b class="{{ 'bad' if fallen }}">{{ fallen|length }}</b>fell to the CPU</div>
<div class="box"><b class="{{ 'bad' if unplaced }}">{{ unplaced|length }}</b>unplaced</div>
<div class="box"><b>{{ cost.per_hour|money }} {{ cost.price_list }}</b>an hour</div></div>
{% if on_cpu %}<h2>On the CPU</h2><div class="box" id="on-cpu"><ul>
{% for it in on_cpu %}<li><b class="{{ 'bad' if it.cards }}">{{ it.name }}</b> on {{ it.node }}
{% if not it.cards %}has no cards, as declared.{% else %}runs {{ "partly " if it.backend == "partial" }}on the CPU.
{{ it.diagnosis or "" }}{% endif %}</li>{% endfor %}</ul></div>{% endif %}
{% if unplaced %}<h2>Unplaced</h2><div class="box" id="unplaced"><ul>
{% for server, why in unplaced.items() %}<li><b class="bad">{{ server }}</b>: {{ why }}</li>{% endfor %}</ul></div>
{% endif %}
{% if power %}<h2>Power</h2><div class="grid" id="power">{% for it in power %}<div class="box">
<h3>{{ it.where|domain("The facility") }}</h3>
{% for label in ("reserved", "measured", "used") %}{% set watts = it[label ~ "_w"] %}
{{ gauge(label, watts, it.limit_w, watts|round|int ~ (" of " ~ it.limit_w|round|int if it.limit_w else "") ~ " W") }}
{% endfor %}</div>{% endfor %}</div>{% endif %}
{% for rack in racks %}<h2>{{ rack.where|domain("Nodes with no place" if racks|length > 1 else "Nodes") }}</h2>
<div class="grid">{% for node in rack.nodes %}<div class="box node"><h3>{{ node.name }}
{% if not node.reachable %}<span class="bad">could not be read</span>{% endif %}
{% if node.hold %}<span class="warn">{{ "drained" if node.hold.drain else "on hold" }}
{{- ": " ~ node.hold.reason if node.hold.reason }}</span>{% endif %}</h3>
{% for card in node.cards %}<div class="line" title="{{ card.id }}"><span>{{ (card.model or card.id)|short }}</span>
<span class="dim">{{ card.claims|sum(attribute="memory_mib")|gib }} of {{ card.memory_mib|gib }} GiB
{%- if card.power_w is not none %}, {{ card.power_w|round|int }}
{{- " of " ~ card.power_limit_w|round|int if card.power_limit_w }} W{% endif %}</span></div>
<div class="bar card">{% for it in card.claims %}<i title="{{ it.owner or 'foreign' }}/{{ it.name }}, {{ it.sharing }}"
style="width:{{ it.memory_mib|share(card.memory_mib) }};background:{{ it|colour }}">{{ it.name }}</i>{% endfor %}</div>
{% if card.problem %}<div class="bad">{{ card.problem }}</div>{% endif %}{% endfor %}
{{ gauge("cores", node.cpus_reserved, node.cpus, node.cpus_reserved ~ " of " ~ node.cpus) if node.cpus }}
{% if node.memory_mib %}{{ gauge("memory", node.memory_reserved_mib, node.memory_mib,
node.memory_reserved_mib|gib ~ " of " ~ node.memory_mib|gib ~ " GiB") }}{% endif %}
{% if node.without_cards %}<div class="line">With no cards: {{ node.without_cards|join(", ") }}</div>{% endif %}
</div>{% endfor %}</div>{% endfor %}
{% if servers %}<h2>Servers</h2><div class="box scroll"><table><tr><th>Server<th>Owner<th>Node<th>Models<th>Status
<th>Backend<th>Cost an hour</tr>
{% for it in servers %}<tr><td>{{ it.name }}<td>{{ it.owner }}<td>{{ it.node }}<td>{{ it.models|join(", ") }}
<td class="{{ 'bad' if it.drift or it.status not in ('running', 'stopped') }}">{{ ([it.status] + it.drift)|join("; ") }}
<td>{{ it.backend or "" }}
<td>{{ cost.instances[it.name]|money if it.owner == name and it.name in cost.instances }}</tr>{% endfor %}</table></div>
{% endif %}
{% if pending %}<h2>What a deploy would do</h2><div class="box" id="pending"><ul>
{% for step in pending %}<li>{{ step }}</li>{% endfor %}</ul></div>{% endif %}
</body></html>
"""


def _colours(report: Mapping[str, Any]) -> Callable[[Mapping[str, Any]], str]:
    """One for an instance's replicas, far from its neighbours', and grey for what is foreign."""
    instances = sorted({split_replica(server["name"])[0] for server in report["servers"]})
    hues = {name: (215 + 137.5 * at) % 360 for at, name in enumerate(instances)}
    return lambda claim: "#667085" if claim["foreign"] else f"hsl({hues[split_replica(claim['name'])[0]]},45%,36%)"


def report_page(report: Mapping[str, Any]) -> str:
    environment = jinja2.Environment(autoescape=True)
    environment.filters.update(
        colour=_colours(report),
        short=lambda model: re.sub(r"^(?:(?:NVIDIA|GeForce|AMD|Radeon|Tesla) )+", "", model),
        domain=lambda where, otherwise: ", ".join(map(" ".join, where.items())) or otherwise,
        gib=lambda mib: "?" if mib is None else f"{mib / 1024:.1f}".removesuffix(".0"),
        moment=lambda seconds: datetime.fromtimestamp(seconds, timezone.utc).strftime("%Y-%m-%d %H:%M UTC"),
        money=lambda amount: f"{amount:.2f}" if amount >= 0.1 or not amount else f"{amount:.2g}",
        share=lambda part, whole: f"{min(100, 100 * part / whole) if whole else 100:.1f}%",
    )
    return environment.from_string(_PAGE).render(style=_STYLE, **report)
