#!/bin/sh
# Stands in for `ollama serve`: it logs an AMD card once it may open /dev/kfd and no variable hides the card.
# It has no API. While the file $STALL exists it logs no card.
read -r uptime _ </proc/uptime
say() { echo "time=2026-03-01T08:15:${uptime}Z level=INFO source=x.go:1 msg=\"$1\" $2" >&2; }
trap 'exit 0' TERM
say "Listening on 127.0.0.1:1 (version 0.24.0)"
if [ -n "$ROCR_VISIBLE_DEVICES" ] || [ ! -w /dev/kfd ]; then
    say "inference compute" "id=cpu library=cpu name=cpu"
elif [ ! -e "$STALL" ]; then
    say "inference compute" "id=0 library=ROCm compute=gfx1100 description=Radeon type=discrete"
fi
sleep 86400 &
wait
