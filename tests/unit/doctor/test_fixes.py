import yaml

from .logs import (
    L4,
    container,
    on_cpu,
    radeon,
    say,
)

COMPOSE = {"com.docker.compose.service": "llm"}
STUCK = [say("cuda driver library init failure: 999")]


def kinds(diagnosis):
    return [(action.stage, action.kind) for action in diagnosis.fix.actions]


def test_a_restart_is_tried_before_the_host_is_touched():
    got = on_cpu(L4, lines=STUCK)
    assert kinds(got) == [(1, "restart"), (2, "reload_uvm")]
    assert [action.host_wide for action in got.fix.actions] == [False, True]


def test_faults_that_only_verify_together_are_repaired_together():
    got = on_cpu(radeon("gfx1035"), version="0.31.0", container=container(devices=["/dev/kfd"]))
    env, devices, image = got.fix.actions
    assert env.env == got.fix.env == {"HSA_OVERRIDE_GFX_VERSION": "10.3.0", "OLLAMA_IGPU_ENABLE": "1"}
    assert (devices.devices, image.image) == (("/dev/dri",), "ollama/ollama:0.31.0-rocm")
    assert not any(action.only_when_asked or action.stage > 1 for action in got.fix.actions)


def test_a_guess_waits_for_the_second_stage():
    assert kinds(on_cpu(radeon("gfx1031"), host={"service_groups": []})) == [(1, "set_env"), (2, "add_groups")]


def test_a_container_built_for_the_cpu_on_an_amd_host_changes_only_when_asked():
    got = on_cpu(radeon("gfx1100"), container=container(devices=["/dev/dri"]))
    assert got.cause == "wrong_image"
    assert [action.only_when_asked for action in got.fix.actions] == [True, True]


def test_the_runtime_is_registered_only_if_the_request_is_not_enough():
    got = on_cpu(L4, container=container(), host={"container_toolkit": True, "docker_runtimes": ["runc"]})
    assert kinds(got) == [(1, "request_gpu"), (2, "register_runtime")]


def test_nothing_is_carried_out_while_the_driver_is_missing():
    fix = on_cpu(L4, container=container(), host={"kernel_modules": ["nouveau"]}).fix
    assert (fix.actions, fix.scope, fix.role) == ((), "host", "nvidia")
    assert any("Install the NVIDIA driver" in step for step in fix.steps)


def test_a_change_that_is_already_in_force_is_not_made():
    dropped = say("dropping integrated GPU; to enable, set OLLAMA_IGPU_ENABLE=1")
    fix = on_cpu(radeon("gfx1150"), version="0.31.0", lines=[dropped], env={"OLLAMA_IGPU_ENABLE": "1"}).fix
    assert (fix.actions, fix.env) == ((), {})


def test_compose_gets_lines_instead_of_actions():
    fix = on_cpu(radeon("gfx1031"), container=container("ollama/ollama:0.24.0", ["/dev/kfd"], COMPOSE)).fix
    assert fix.actions == ()
    assert yaml.safe_load("\n".join(fix.compose)) == {
        "environment": {"HSA_OVERRIDE_GFX_VERSION": "10.3.0"},
        "devices": ["/dev/dri:/dev/dri"],
        "image": "ollama/ollama:0.24.0-rocm",
    }
    request = yaml.safe_load("\n".join(on_cpu(L4, container=container(labels=COMPOSE)).fix.compose))
    assert request["deploy"]["resources"]["reservations"]["devices"][0]["capabilities"] == ["gpu"]


def test_a_managed_instance_is_only_ever_restarted():
    assert kinds(on_cpu(L4, lines=STUCK, managed=True)) == [(1, "restart")]
    fix = on_cpu(radeon("gfx1031"), managed=True).fix
    assert (fix.actions, fix.scope) == ((), "spec")
    assert 'HSA_OVERRIDE_GFX_VERSION: "10.3.0"' in fix.steps[0]
