import json

import pytest

from .bench import recap

DAEMON = "/etc/docker/daemon.json"
STARTED = "systemctl show docker --property ActiveState,InvocationID"


@pytest.fixture(scope="module")
def scenario(site):
    return site.scenario("docker")


@pytest.fixture
def settings(site, scenario):
    """daemon.json as it is, and as it will be again."""
    text = site.guest.run(["cat", DAEMON]).stdout
    yield text
    site.guest.run(f"cat >{DAEMON}; docker ps -aq | xargs -r docker rm -f", input=text)


def start_container(site):
    return site.out("docker run -d --init --network none lab-busybox /bin/busybox sleep 3600")


def test_the_role_installs_docker_and_keeps_the_users_keys(scenario):
    assert scenario.returncode == 0, scenario.stdout


def test_a_broken_daemon_json_is_left_as_it_is_with_the_engine_running(site, settings):
    site.guest.run(f"cat >{DAEMON}", input='{"labels": ["team=ml"],}')
    before = site.snapshot(), site.out(STARTED)
    result = site.role("docker", docker_daemon={"debug": True})
    assert (result["failed"], result["changed"]) == (True, False)
    assert f"{DAEMON} is not valid JSON" in result["msg"]
    assert "line 1" in result["msg"]
    assert (site.snapshot(), site.out(STARTED)) == before


def test_running_containers_are_not_restarted_unless_that_is_allowed(site, settings):
    start_container(site)
    before = site.snapshot(), site.out(STARTED)
    result = site.role("docker", docker_daemon={"debug": True})
    assert result["failed"]
    assert "gpufleet_restart_docker" in result["msg"]
    site.guest.run("mv /run/docker.sock /run/docker.away")
    unanswered = site.role("docker", docker_daemon={"debug": True})
    site.guest.run("mv /run/docker.away /run/docker.sock")
    assert "which it does not list" in unanswered["msg"]
    assert (site.snapshot(), site.out(STARTED)) == before


def test_settings_that_docker_does_not_start_on_are_undone_and_spare_the_next_batch(site, settings):
    container = start_container(site)
    hosts = {"first": {"docker_daemon": {"log-driver": "no-such-driver"}}, "second": {"docker_daemon": {"debug": True}}}
    done = site.playbook("setup", hosts=hosts, gpufleet_restart_docker=True)
    assert {host: (it["failed"], it["changed"]) for host, it in recap(done).items()} == {
        "first": (1, 0),
        "second": (0, 0),
    }, done.stdout
    assert "no-such-driver" in done.stdout
    assert "The old ones are back, and Docker runs" in done.stdout
    assert site.guest.run(["cat", DAEMON]).stdout == settings
    assert site.out("docker ps -q --no-trunc") == container


def test_a_change_that_was_killed_before_the_restart_is_finished_and_the_proxy_stays_private(site, settings):
    # The stand-in kills its caller, once the files are written.
    killer = '#!/bin/sh\n[ "$1" != restart ] || { rm "$0"; exec kill -9 $PPID; }\nexec /bin/systemctl "$@"\n'
    site.guest.run("cat >/usr/local/sbin/systemctl; chmod 755 /usr/local/sbin/systemctl", input=killer)
    wanted = {"docker_daemon": {"labels": ["after=kill"]}, "gpufleet_proxy": "http://me:p%40ss@127.0.0.1:8080"}
    assert site.role("docker", **wanted)["failed"]
    assert json.loads(site.out(f"cat {DAEMON}"))["labels"] == ["after=kill"]

    result = site.role("docker", "--diff", **wanted)
    assert (result["failed"], result["changed"]) == (False, True), result
    assert "p%40ss" not in json.dumps(result)
    assert site.out("docker info --format '{{.Labels}} {{.HTTPProxy}}'").startswith("[after=kill] http://")
    assert site.out("stat -c %a /etc/systemd/system/docker.service.d/gpufleet-proxy.conf") == "600"
    site.out("rm /etc/systemd/system/docker.service.d/gpufleet-proxy.conf; systemctl daemon-reload")
