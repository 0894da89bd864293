import json

from tests.lab.cards import AmdCard, NvidiaCard
from tests.lab.guest_gear import OLLAMA_IMAGE, set_cards
from tests.lab.models import ANSWER_WORDS, tiny_gguf

NAME = "lab-smoke"


def test_the_guest_has_cards_and_a_container_that_answers(guest, tmp_path, request):
    request.addfinalizer(lambda: set_cards(guest, []))
    request.addfinalizer(lambda: guest.run(f"docker rm -f {NAME}; rm -r /srv/{NAME}", check=False))
    set_cards(guest, [NvidiaCard("GPU-aaaa", "0000:01:00.0"), AmdCard(1, "0000:03:00.0", render_minor=131)])
    tiny_gguf(tmp_path / "tiny.gguf")
    (tmp_path / "Modelfile").write_text("FROM /model/tiny.gguf\n")
    guest.put(tmp_path, f"/srv/{NAME}")

    seen = "nvidia-smi -L; ls $GPUFLEET_SYSFS/bus/pci/devices"
    for_units = guest.run(["systemd-run", "-qP", "sh", "-c", seen]).stdout
    assert "GPU-aaaa" in for_units
    assert "0000:03:00.0" in for_units
    assert guest.run(["sudo", "sh", "-c", seen], user="ops").stdout == for_units

    options = f"-e OLLAMA_NO_CLOUD=1 -p 127.0.0.1::11434 -v /srv/{NAME}:/model --device /dev/dri/renderD131"
    guest.run(f"docker run -d --name {NAME} {options} {OLLAMA_IMAGE}")
    url = f"http://{guest.run(f'docker port {NAME} 11434').stdout.strip()}"
    guest.run(f"curl -fsS --retry 120 --retry-all-errors --retry-delay 1 {url}/api/tags")
    guest.run(f"docker exec {NAME} ollama create tiny -f /model/Modelfile")
    question = json.dumps({"model": "tiny", "prompt": "Hello", "stream": False})
    answer = json.loads(guest.run(["curl", "-fsS", f"{url}/api/generate", "-d", question]).stdout)
    assert len(answer["response"].split()) == ANSWER_WORDS
