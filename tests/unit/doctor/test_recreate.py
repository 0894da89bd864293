import pytest

from ansible_collections.gpufleet.llm.plugins.module_utils._doctor import recreate
from ansible_collections.gpufleet.llm.plugins.module_utils._doctor.result import Action
from ansible_collections.gpufleet.llm.plugins.module_utils._node.doctor.unit import amended

ID = "ab" * 32
IMAGE = {"Env": ["PATH=/bin", "HIDE=1"], "Cmd": ["serve"], "Entrypoint": ["/bin/ollama"], "Labels": {"v": "1"}}


def old(config=None, mounts=(), networks=None, **settings):
    own = {"Image": "ollama/ollama", "Hostname": "h", "Env": [*IMAGE["Env"], "A=1"], "Labels": {"v": "1", "team": "ml"}}
    return {
        "Id": ID,
        "Name": "/llm",
        "Config": {**IMAGE, **own, **(config or {})},
        "HostConfig": {"NetworkMode": "default", **settings},
        "Mounts": [{"Type": "volume", "Name": name, "Destination": at, "RW": True} for name, at in mounts],
        "NetworkSettings": {"Networks": networks or {}},
    }


def body(container, *repair):
    return recreate.recreated(container, repair, IMAGE, {"render": 105})


def test_a_variable_of_the_image_is_unset_by_its_bare_name():
    made = body(old(), Action("set_env", env={"HIDE": None, "A": None, "B": "2"}))
    assert made["Env"] == ["PATH=/bin", "B=2", "HIDE"]


def test_a_new_image_brings_its_own_defaults_and_the_user_s_settings_stay():
    made = body(old({"Cmd": ["start"]}), Action("set_image", image="ollama/ollama:rocm"))
    assert (made["Env"], made["Labels"], made["Cmd"]) == (["A=1"], {"team": "ml"}, ["start"])
    assert "Entrypoint" not in made


def test_groups_are_the_host_s_numbers_and_are_added_once():
    join = Action("add_groups", groups=("render", "video"))
    assert body(old(), join)["HostConfig"]["GroupAdd"] == ["105"]
    assert body(old(GroupAdd=["105"]), join) == body(old(GroupAdd=["105"]))


def test_every_kind_of_anonymous_volume_is_named():
    mounts = [("named", "/a"), ("f00", "/b"), ("ba7", "/c")]
    settings = body(old(mounts=mounts, Binds=["named:/a/"], Mounts=[{"Type": "volume", "Target": "/c"}]))["HostConfig"]
    assert settings["Binds"] == ["named:/a/", "f00:/b"]
    assert settings["Mounts"] == [{"Type": "volume", "Target": "/c", "Source": "ba7"}]


def test_networks_keep_what_was_asked_and_not_what_was_assigned():
    networks = {
        "back": {"Aliases": [ID[:12], "chat"], "IPAddress": "10.0.0.2", "MacAddress": "02:42:0a:00:00:02"},
        "lan": {"IPAMConfig": {"IPv4Address": "10.1.0.9"}, "MacAddress": "aa:00:00:00:00:01"},
    }
    assert list(recreate.endpoints(old(networks=networks, NetworkMode="lan")).items()) == [
        ("lan", networks["lan"]),
        ("back", {"Aliases": ["chat"]}),
    ]


def test_a_container_in_another_s_network_asks_for_no_host_name():
    assert "Hostname" not in body(old(NetworkMode="container:vpn"))


def test_models_and_keys_outside_volumes_are_carried_over():
    paths = ["/root", "/root/.ollama", "/root/.ollama/id", "/root/.ollama/models", "/root/.ollama/models/m", "/tmp/x"]
    changes = [{"Path": path, "Kind": 1} for path in paths]
    assert recreate.unmounted_data(old(), changes) == ["/root/.ollama"]
    assert recreate.unmounted_data(old(mounts=[("v", "/root/.ollama/models")]), changes) == ["/root/.ollama/id"]
    assert recreate.unmounted_data(old({"Env": ["OLLAMA_MODELS=/tmp/x"]}, [("v", "/root")]), changes) == ["/tmp/x"]


@pytest.mark.parametrize(
    ("container", "other", "word"),
    [
        (old(AutoRemove=True), {}, "--rm"),
        (old({"Labels": {"com.docker.swarm.service.id": "x"}}), {}, "Swarm"),
        (old(), {"HostConfig": {"NetworkMode": f"container:{ID}"}}, "ui shares its network"),
        (old(), {"Id": ID, "Names": ["/llm", "/ui/llm"]}, "--link"),
    ],
)
def test_a_container_that_cannot_be_replaced_without_loss_is_not(container, other, word):
    assert word in recreate.why_not(container, [{"Id": "cd", "Names": ["/ui"], **other}])


def test_a_drop_in_keeps_earlier_repairs_unless_they_contradict():
    first = amended("", (Action("set_env", env={"A": None, "B": '5% "x"'}),), ())
    second = amended(
        first, (Action("set_env", env={"A": "1"}), Action("add_groups", groups=("no", "video"))), ["video"]
    )
    assert second.splitlines()[1:] == [
        "[Service]",
        r'Environment="B=5%% \x22x\x22"',
        'Environment="A=1"',
        "SupplementaryGroups=video",
    ]
    assert amended(second, (Action("set_env", env={"A": "1"}),), ()) == second
