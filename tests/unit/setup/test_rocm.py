import pytest

from ansible_collections.gpufleet.llm.plugins.module_utils._model.errors import GpufleetError
from ansible_collections.gpufleet.llm.plugins.module_utils._setup.options import CommonOptions, NodeOptions, RocmOptions
from ansible_collections.gpufleet.llm.plugins.module_utils._setup.rocm import AmdState, plan_rocm, reboot_reason
from ansible_collections.gpufleet.llm.plugins.module_utils._setup.roles import roles_for

from .machines import SYSTEMS, amd, host, nvidia

NOT_WORKING = AmdState()
KERNEL_IS_ENOUGH = {
    "Vega": set(SYSTEMS),
    "RDNA 2": {"jammy", "noble", "bookworm", "trixie"},
    "CDNA 2": {"jammy", "noble", "bookworm", "trixie"},
    "RDNA 3": {"noble", "trixie"},
    "CDNA 3": {"trixie"},
    "RDNA 4": set(),
}


def plan(machine, state=NOT_WORKING, **options):
    return plan_rocm(machine, state, RocmOptions(**options), CommonOptions())


@pytest.mark.parametrize("generation", KERNEL_IS_ENOUGH)
@pytest.mark.parametrize("system", SYSTEMS)
def test_amds_driver_is_installed_only_where_the_kernels_is_not_enough(system, generation):
    machine = host(system, amd(generation))
    chosen = plan(machine)
    if system in KERNEL_IS_ENOUGH[generation]:
        assert chosen.driver.names == (
            "firmware-amd-graphics" if machine.system.family == "debian" else "linux-firmware",
        )
    else:
        assert "amdgpu-dkms" in chosen.driver.names
    assert chosen.user_space.names == ()
    assert plan(machine, AmdState(works=True)).driver.names == ()


@pytest.mark.parametrize(
    ("system", "url", "suite"),
    [
        ("bookworm", "https://repo.radeon.com/amdgpu/30.30/ubuntu", "jammy"),
        ("trixie", "https://repo.radeon.com/amdgpu/30.30/ubuntu", "noble"),
        ("el9", "https://repo.radeon.com/amdgpu/30.30/el/9.6/main/x86_64", ""),
    ],
)
def test_each_system_has_its_place_in_amds_repository(system, url, suite):
    repository = plan(host(system, amd("RDNA 4"))).driver.repositories[-1]
    assert (repository.url, repository.suite) == (url, suite)


@pytest.mark.parametrize(("system", "package"), [("noble", "linux-modules-extra"), ("el9", "kernel-modules")])
def test_a_cloud_image_gets_the_modules_that_it_leaves_out(system, package):
    machine = host(system, amd("RDNA 3"))
    assert f"{package}-{machine.kernel}" in plan(machine, AmdState(has_module=False)).driver.names


def test_a_kernel_without_graphics_drivers_is_refused_by_name():
    with pytest.raises(GpufleetError, match="cloud-amd64 is built without graphics drivers"):
        plan(host("bookworm", amd("RDNA 3"), kernel="6.1.0-28-cloud-amd64"), AmdState(has_drm=False))


@pytest.mark.parametrize(
    ("machine", "said"),
    [
        (host("noble", amd("Polaris")), "RX 580 at 0000:03:00.0 is not supported"),
        (host("noble", amd("unknown")), "1002:7700 .* rocm_driver"),
        (host("noble", amd("RDNA 4"), secure_boot=True), "Secure Boot"),
        (host("noble", amd("RDNA 4"), arch="aarch64"), "no amdgpu packages for aarch64"),
    ],
)
def test_what_cannot_work_is_refused_by_name(machine, said):
    with pytest.raises(GpufleetError, match=said):
        plan(machine)


def test_a_reboot_is_asked_for_only_where_it_can_help():
    chosen = plan(host("noble", amd("RDNA 3")))
    assert reboot_reason(AmdState(loaded=True), chosen, installed_since_boot=True)
    assert not reboot_reason(AmdState(loaded=True), chosen, installed_since_boot=False)
    assert not reboot_reason(AmdState(loaded=False), chosen, installed_since_boot=True)


@pytest.mark.parametrize(
    ("cards", "runtime", "roles"),
    [
        ([], None, ["docker"]),
        ([], "systemd", ["ollama"]),
        ([amd("Raphael"), nvidia("Ada")], "auto", ["docker", "nvidia"]),
        ([nvidia("Ada"), amd("RDNA 3")], "docker", ["docker", "rocm", "nvidia"]),
    ],
)
def test_a_node_gets_only_the_roles_that_it_needs(cards, runtime, roles):
    assert roles_for(host("noble", *cards), NodeOptions(), runtime) == roles
