#!/usr/bin/env bash
# Follows the two production pages of the manual on a booted, throwaway machine, and uses the service as an operator
# and as a stranger.
set -euxo pipefail
# A copy that the service's user can read, whoever owns the checkout.
parts=/opt/parts
mkdir "$parts"
cp -R target/parts/{bin,node,service} "$parts"
chmod -R a+rX "$parts"
export USER=operator-1

sudo() { "$@"; }
as() (cd / && runuser -u "$1" -- "${@:2}")
# follow_docs PAGE N runs the Nth shell block of a page of the manual.
follow_docs() { eval "$(awk -v n="$2" '/^```/ { on = $0 == "```sh" && ++seen == n; next } on' "docs/$1")"; }
until_true() {
    for _ in $(seq 300); do
        "$@" && return
        sleep 0.2
    done
    return 1
}
has_status() { as "$USER" skillwatch status "$1" | sed -n 1p | grep -w "$2"; }
router_ranks() { { timeout 3 "$parts/service/bin/python" examples/router.py nats://127.0.0.1:14222 hello flag || true; } | grep -Fx "$1"; }

useradd "$USER"
useradd stranger-1
install "$parts/bin/nats-server" /usr/local/bin/
follow_docs guides/production.md 1
until_true has_status hello normal
systemd-analyze verify skillwatch.service
systemd-analyze security --threshold=30 skillwatch.service | tail -n 1
man -w skillwatch skillwatch-silence
bash -c 'source /usr/share/bash-completion/completions/skillwatch && complete -p skillwatch'

# Node and Python MCP servers run within the unit's limits.
cat >>/etc/skillwatch/skillwatch.yaml <<EOF
servers:
  node: {command: [node, $parts/node/node_modules/.bin/mcp-server-everything]}
  python: {command: [$parts/service/bin/python, -m, mcp_server_time, --local-timezone, UTC]}
EOF
echo '{"total": 1}' >/opt/reply.json
echo '{name: flag, interval: 200ms, call: {command: [cat, /opt/reply.json]}}' >/etc/skillwatch/probes/flag.yaml
follow_docs guides/production.md 2
until_true as "$USER" skillwatch probe --daemon node/echo python/get_current_time

for _ in $(seq 25); do skillwatch probe --daemon flag >/dev/null; done
echo '{"amount": 1}' >/opt/reply.json
until_true has_status flag degraded
for words in status "accept flag" "silence flag"; do
    # shellcheck disable=SC2086
    { as stranger-1 skillwatch $words 2>&1 || true; } | grep 'you may not use the daemon'
done
as "$USER" skillwatch silence flag --for 1h
as "$USER" skillwatch accept flag
until_true has_status flag normal

# The status page's command settles the drift of a pinned skill. Its systemd-run needs the system bus.
systemctl start dbus
skillwatch pin flag
echo '{"sum": 1}' >/opt/reply.json
until_true has_status flag degraded
eval "$(skillwatch status flag --json | "$parts/service/bin/python" -c \
    'import json, sys; print(json.load(sys.stdin)["skills"][0]["accept_command"])')"
until_true has_status flag normal
rm /opt/reply.json
until_true router_ranks '["hello"]'

# A crash and an upgrade lose nothing.
systemctl kill --signal=KILL skillwatch
until_true has_status flag faulty
dpkg --install target/deb/skillwatch_*.deb
as "$USER" skillwatch silence --list | grep flag

dpkg --purge skillwatch
test ! -e /var/lib/skillwatch
rm -r /etc/skillwatch
PATH=$PWD/target/deb/debian/skillwatch/usr/bin:$PATH follow_docs production.md 1
until_true has_status hello normal
