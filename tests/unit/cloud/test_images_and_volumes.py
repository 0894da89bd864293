import pytest
from ansible.errors import AnsibleFilterError

from ansible_collections.gpufleet.llm.plugins.filter.pick_image import pick_image
from ansible_collections.gpufleet.llm.plugins.plugin_utils._cloud.images import login_user
from ansible_collections.gpufleet.llm.plugins.plugin_utils._cloud.volume_types import pick_volume_type

BEST_FIRST = [
    "Ubuntu 24.04 LTS 64-bit GPU driver 580",
    "Ubuntu 24.04 LTS 64-bit GPU Driver 580 Docker",
    "Ubuntu Server 24.04 LTS R570 CUDA 12.8",
    "ubuntu-noble-nvidia",
    "Ubuntu 22.04 - NVIDIA - v580",
    "ubuntu-2204-gpu-535",
    "Data Science VM (Ubuntu 24.04) GPU driver 590",
    "Ubuntu 24.04 LTS",
    "Ubuntu 24.04 GPU optimized, no driver",
    "jammy-server-cloudimg-amd64",
    "Debian 12",
    "Rocky Linux 9.4",
]
NEVER = [
    {"name": "Ubuntu 24.04 GPU driver 595", "status": "deactivated"},
    {"name": "Ubuntu 24.04 GPU driver 595", "visibility": "community"},
    {"name": "Ubuntu 24.04 GPU driver 595", "properties": {"architecture": "aarch64"}},
    {"name": "Ubuntu 24.04 GPU driver 595 (deprecated)"},
    {"name": "Ubuntu 18.04 GPU driver 595"},
    {"name": "Windows Server 2022 NVIDIA"},
    {"name": "Ubuntu 24.04 ROCm 6.4"},
]


@pytest.mark.parametrize("at", range(len(BEST_FIRST)))
def test_images_rank_by_driver_system_and_leanness(at):
    images = [{"name": name} for name in BEST_FIRST[at:]] + NEVER
    assert pick_image(images)["name"] == pick_image(images[::-1])["name"] == BEST_FIRST[at]


def test_an_image_has_the_driver_of_the_flavors_cards():
    images = [{"name": name} for name in BEST_FIRST] + NEVER
    assert pick_image(images, vendor="amd")["name"] == "Ubuntu 24.04 ROCm 6.4"
    assert pick_image(images, vendor="none")["name"] == "Ubuntu 24.04 LTS"


def test_a_named_image_wins_and_the_newest_of_a_name_is_taken():
    images = [{"id": day, "name": "mine", "created_at": f"2026-01-0{day}"} for day in "132"]
    assert (pick_image(images, "mine")["id"], pick_image(images, "1")["id"]) == ("3", "1")


@pytest.mark.parametrize(
    ("image", "message"), [(None, "none of the 1 images"), ("x", "no image"), (NEVER[0]["name"], "is deactivated")]
)
def test_no_usable_image_is_an_error(image, message):
    with pytest.raises(AnsibleFilterError, match=message):
        pick_image(NEVER[:1], image)


def test_the_login_user_is_the_images_own_or_its_systems():
    assert login_user({"name": "x", "os_distro": "debian", "os_version": "12"}) == "debian"
    assert login_user({"name": "Ubuntu 24.04", "properties": {"default_user": "cloud"}}) == "cloud"
    assert login_user({"name": "mine"}) is None


@pytest.mark.parametrize(
    ("zone", "chosen"),
    [
        ("ru-1a", "fast.ru-1a"),
        ("ru-1", "fast.ru-1a"),
        ("ru-2b", "basic.ru-2b"),
        ("az1", "nvme"),
        ("ru-3", None),
        (None, None),
    ],
)
def test_the_volume_type_is_the_zones_fast_one_else_the_zones_else_the_default(zone, chosen):
    types = [{"name": name} for name in ("fast.ru-10a", "basic.ru-1a", "fast.ru-1a", "basic.ru-2b", "fast.ru-30")]
    types.append({"name": "nvme", "extra_specs": {"RESKEY:availability_zones": "az10, az1"}})
    assert pick_volume_type(types, zone) == chosen
