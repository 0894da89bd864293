"""A gateway's usage files: made up, or read back."""

import json

_LINE = json.loads(
    '{"time":"2026-12-30T01:02:03.456Z","key":"interns","method":"POST","path":"/v1/chat/completions","asked":"coder",'
    '"model":"coder-v1","server":"chat-1","node":"gpu1","status":200,"attempts":1,"first_byte_ms":12.3,'
    '"duration_ms":456.7,"tokens_in":12,"tokens_out":34}'
)


def line(**changes):
    return json.dumps({**_LINE, **changes}, separators=(",", ":"), ensure_ascii=False) + "\n"


def write_day(state, day, text, owner="prod"):
    path = state / "gateways" / owner / "usage" / f"{day}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def recorded(state, owner="prod"):
    """The lines that are whole so far."""
    days = sorted((state / "gateways" / owner / "usage").glob("*.jsonl"))
    return [json.loads(text) for day in days for text in day.read_text().split("\n")[:-1]]
