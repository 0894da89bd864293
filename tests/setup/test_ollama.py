import pytest

HOME = "/opt/gpufleet/ollama"
OLD = "/srv/mirror/ollama/v0.13.5/ollama-linux-amd64.tgz"


@pytest.fixture(scope="module")
def scenario(site):
    return site.scenario("ollama")


def test_the_role_installs_beside_the_users_own_with_the_rocm_bundle(scenario):
    assert scenario.returncode == 0, scenario.stdout


@pytest.mark.parametrize(
    ("variables", "said"),
    [
        ({"ollama_version": "0.13.5", "ollama_checksum": "0" * 64}, f", not {'0' * 64}. It was not installed."),
        ({"ollama_version": "0.13.4", "ollama_archive": OLD}, "holds Ollama 0.13.5, and ollama_version is 0.13.4"),
    ],
)
def test_an_archive_that_is_not_the_pinned_one_changes_nothing(site, scenario, variables, said):
    before = site.snapshot()
    result = site.role("ollama", **variables)
    assert (result["failed"], result["changed"]) == (True, False)
    assert said in result["msg"]
    assert site.snapshot() == before


def test_versions_sit_side_by_side_and_come_through_a_proxy(site, scenario):
    site.out(f"rm -rf {HOME}/0.12.0; mv {HOME}/0.13.5 {HOME}/0.12.0")
    # Nothing listens on port 1: only the proxy has these files.
    place = {"ollama_url": "http://127.0.0.1:1/ollama", "gpufleet_proxy": "http://127.0.0.1:8080"}
    result = site.role("ollama", ollama_version="0.13.5", ollama_rocm=False, **place)
    assert (result["failed"], result["changed"]) == (False, True), result
    assert site.out(f"cd {HOME}; ls 0.1*/bin/ollama").split() == ["0.12.0/bin/ollama", "0.13.5/bin/ollama"]
