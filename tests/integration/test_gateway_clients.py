"""Real clients and a real browser, through the gateway to real engines.

The clients are imported in the tests: that takes seconds, which every run that only collects this file would pay.
"""

import http.server
import json
import os
import queue
import random
import shutil
import signal
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from urllib.parse import urlencode

import pytest

from tests.lab.gateways import behind_gateway, keys, ollama_sku, token_of, vllm_sku
from tests.lab.models import WIDTH, tiny_gguf
from tests.lab.node import eventually
from tests.lab.paths import REPOSITORY
from tests.lab.usage import recorded

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:tests.lab.clients")  # OpenAI's for completions
HELLO = [{"role": "user", "content": "Hello"}]
GREEDY = {"num_predict": 5, "temperature": 0}
ROUTES = {"assistant": {"to": "tiny"}}
TEAMS = [f"team{at}" for at in range(3)]
# Some answers repeat their prompt, and then this must not pass for their count.
DECOY = '"usage":{"prompt_tokens":7,"output_tokens":7},"eval_count":7 '


class Page(http.server.SimpleHTTPRequestHandler):
    def do_POST(self):
        self.server.seen.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        self.send_response(204)
        self.end_headers()


@pytest.fixture(scope="module")
def web():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), partial(Page, directory=REPOSITORY / "tests/lab")) as server:
        server.seen = queue.Queue()
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def ollamas(folder):
    return {
        "chat": (ollama_sku("tiny", tiny_gguf(folder / "tiny.gguf", endless=True)), 2),
        "embed": (ollama_sku("embed", tiny_gguf(folder / "embed.gguf", embedding=True)), 1),
    }


@pytest.fixture(scope="module")
def fleet(tmp_path_factory, web):
    folder = tmp_path_factory.mktemp("fleet")
    named = keys(
        app={}, interns={"models": ["assistant"]}, limited={"requests_per_minute": 1}, **{it: {} for it in TEAMS}
    )
    cors = [f"http://app.test:{web.server_port}"]
    with behind_gateway(folder, ollamas(folder), keys=named, routes=ROUTES, cors=cors) as node:
        yield node


@pytest.fixture
def clients(fleet):
    from tests.lab.clients import Clients

    with Clients(fleet.url, "app") as app, Clients(fleet.url, "interns") as interns, Clients(fleet.url, "x") as nobody:
        yield app, interns, nobody


@pytest.fixture(scope="module")
def words(fleet):
    """What the model itself answers, with no gateway."""
    import ollama

    with ollama.Client(fleet.servers()["chat-1"]["url"]) as direct:
        text = direct.chat("tiny", HELLO, options=GREEDY).message.content
    assert len(text.split()) == 5
    return text


@pytest.mark.system
def test_the_openai_client(clients, words):
    import openai

    app, interns, nobody = (it.openai for it in clients)
    assert [sorted(model.id for model in it.models.list()) for it in (app, interns)] == [
        ["assistant", "embed", "tiny"],
        ["assistant"],
    ]
    assert interns.models.retrieve("assistant").id == "assistant"
    chat = {"messages": HELLO, "max_tokens": 5, "temperature": 0}
    assert app.chat.completions.create(model="tiny", **chat).choices[0].message.content == words
    chunks = interns.chat.completions.create(model="assistant", stream=True, **chat)
    assert "".join(it.choices[0].delta.content for it in chunks) == words
    assert [len(it.embedding) for it in app.embeddings.create(model="embed", input=["a", "b"]).data] == [WIDTH] * 2
    with pytest.raises(openai.NotFoundError):
        interns.embeddings.create(model="embed", input="a")
    with pytest.raises(openai.AuthenticationError):
        nobody.models.list()


@pytest.mark.system
def test_the_ollama_client(clients, words):
    import ollama

    app, interns, nobody = (it.ollama for it in clients)

    def names(listing):
        return sorted(it.model.removesuffix(":latest") for it in listing.models)

    assert [names(app.list()), names(interns.list())] == [["assistant", "embed", "tiny"], ["assistant"]]
    assert "completion" in interns.show("assistant").capabilities
    eventually(lambda: {"embed", "tiny"} <= set(names(app.ps())))  # a server that is slow to say is left out
    assert "embed" not in names(interns.ps())
    listed = interns.list().models[0].model
    assert interns.chat(listed, HELLO, options=GREEDY).message.content == words
    assert "".join(it.message.content for it in app.chat("tiny", HELLO, stream=True, options=GREEDY)) == words
    # 80 kB, which is more than HAProxy's usual buffer.
    assert [len(it) for it in app.embed("embed", ["a"] * 100).embeddings] == [WIDTH] * 100
    for status, refused in ((401, nobody.list), (403, partial(app.delete, "tiny")), (404, partial(app.chat, "none"))):
        with pytest.raises(ollama.ResponseError) as caught:
            refused()
        assert (caught.value.status_code, type(caught.value.error)) == (status, str)


@pytest.mark.system
def test_the_anthropic_client_which_sends_its_key_as_x_api_key(clients, words):
    import anthropic

    app, interns, nobody = (it.anthropic for it in clients)
    assert [it.id for it in interns.models.list()] == ["assistant"]
    chat = {"messages": HELLO, "max_tokens": 5, "extra_body": {"temperature": 0}}
    assert app.messages.create(model="tiny", **chat).content[0].text == words
    with interns.messages.stream(model="assistant", **chat) as stream:
        assert "".join(stream.text_stream) == words
    with pytest.raises(anthropic.NotFoundError):
        interns.messages.create(model="embed", **chat)
    with pytest.raises(anthropic.AuthenticationError):
        nobody.messages.create(model="tiny", **chat)


@pytest.mark.system
def test_langchain_which_lists_the_models_on_connecting(fleet, words):
    from langchain_ollama import ChatOllama, OllamaEmbeddings

    headers = {"Authorization": f"Bearer {token_of('app')}"}
    connection = {"base_url": fleet.url, "client_kwargs": {"headers": headers}, "validate_model_on_init": True}
    chat = ChatOllama(model="assistant", **GREEDY, **connection)
    assert chat.invoke("Hello").content == words
    assert "".join(it.content for it in chat.stream("Hello")) == words
    assert len(OllamaEmbeddings(model="embed", **connection).embed_query("a")) == WIDTH
    with pytest.raises(ValueError, match="not found"):
        ChatOllama(model="none", **connection)


@pytest.mark.system
def test_a_page_reads_the_answers_only_from_an_origin_that_is_named(fleet, web, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    assert browser, "this test needs Chromium"
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --remote-debugging-port=0" + " --no-sandbox" * (os.geteuid() == 0)
    # Names, since Ollama itself takes any origin and host on loopback, and refuses these.
    names = "--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND"
    given = {"gateway": f"http://llm.test:{fleet.port}", "token": token_of("app"), "limited": token_of("limited")}
    page = f"http://app.test:{web.server_port}/other_origin.html?{urlencode(given)}"
    argv = [browser, *flags.split(), names, f"--user-data-dir={tmp_path}", page]
    with subprocess.Popen(argv, start_new_session=True) as chromium:
        try:
            named, stranger = (web.seen.get(timeout=300) for _ in range(2))
        finally:
            os.killpg(chromium.pid, signal.SIGKILL)
    statuses = {name: it.get("status") for name, it in named.items()}
    assert statuses == {**dict.fromkeys(named, 200), "keyless": 401, "second": 429}
    endings = {"stream": "[DONE]", "ollama": '"done":true', "message": "message_stop", "chat": '"completion_tokens":3'}
    for name, text in {**endings, "models": '"assistant"', "tags": '"assistant', "embed": '"embedding"'}.items():
        assert text in named[name]["text"]
    assert 0 < int(named["second"]["retry"] or 0) <= 60, "a page can read Retry-After"
    assert stranger == {name: {"blocked": "TypeError"} for name in named}


def check_recorded_tokens(node, rounds, models):
    """Each team sends each shape `rounds` times. `models` gives the names that serve a path."""
    from tests.lab.clients import SHAPES, Clients

    def send(team):
        chance, told = random.Random(team), []
        shapes = [it for it in SHAPES if models(it[0])] * rounds
        chance.shuffle(shapes)
        with Clients(node.url, team) as clients:
            for path, mode, ask in shapes:
                model, text = chance.choice(models(path)), DECOY + "é" * chance.randrange(60)
                counts = ask(clients, mode, model, text, chance.randint(1, 12))
                assert (counts[0] is None) == (mode == "stream with no count" or path == "/api/embeddings")
                told.append((team, path, model, 200, *counts))
        return told

    def lines():
        fields = ("key", "path", "asked", "status", "tokens_in", "tokens_out")
        return [tuple(map(it.get, fields)) for it in recorded(node.place.state) if it["key"] in TEAMS]

    with ThreadPoolExecutor() as pool:
        told = [it for of_team in pool.map(send, TEAMS) for it in of_team]
    eventually(lambda: len(lines()) >= len(told), 30)
    assert Counter(lines()) == Counter(told)
    sums = [it for it in node.ask("usage")["usage"] if it["key"] in TEAMS]
    assert [sum(it[name] for it in sums) for name in ("tokens_in", "tokens_out", "uncounted")] == [
        sum(it[4] or 0 for it in told),
        sum(it[5] or 0 for it in told),
        sum(it[4] is None for it in told),
    ]
    assert not any("eval_count" in json.dumps(it) for it in recorded(node.place.state)), "a prompt is on record"
    return len(told)


def on_ollama(path):
    return ["embed"] if "embed" in path else ["tiny", "assistant"]


@pytest.mark.system
def test_the_recorded_tokens_are_what_the_clients_were_told(fleet):
    assert check_recorded_tokens(fleet, 1, on_ollama) > 50


@pytest.mark.long
def test_the_recorded_tokens_of_a_thousand_requests_to_ollama(tmp_path):
    with behind_gateway(tmp_path, ollamas(tmp_path), keys=keys(**{it: {} for it in TEAMS}), routes=ROUTES) as node:
        assert check_recorded_tokens(node, 20, on_ollama) > 1000


@pytest.mark.long
def test_the_recorded_tokens_of_requests_to_vllm(tmp_path):
    def on_vllm(path):
        return [] if "embed" in path or path.startswith("/api/") else ["tiny", "assistant"]

    instances = {"chat": ({**vllm_sku("tiny"), "api_key": "the-servers-own-key"}, 1)}
    with behind_gateway(tmp_path, instances, keys=keys(**{it: {} for it in TEAMS}), routes=ROUTES) as node:
        assert check_recorded_tokens(node, 10, on_vllm) == 300
