"""The makers' own clients, and a request of every shape with the tokens in and out that its answer tells them."""

import contextlib

import anthropic
import ollama
import openai

from tests.lab.gateways import token_of


class Clients(contextlib.ExitStack):
    """None of them retries, which would hide a failure."""

    def __init__(self, url, key):
        super().__init__()
        token, options = token_of(key), {"max_retries": 0, "timeout": 300}
        self.openai = self.enter_context(openai.OpenAI(base_url=f"{url}/v1", api_key=token, **options))
        self.anthropic = self.enter_context(anthropic.Anthropic(base_url=url, api_key=token, **options))  # x-api-key
        self.ollama = self.enter_context(ollama.Client(url, headers={"Authorization": f"Bearer {token}"}, timeout=300))


def said(text):
    return [{"role": "user", "content": text}]


def _openai(create, mode, **request):
    options = {"stream_options": {"include_usage": True}} if mode == "stream" else {}
    answer = create(stream=mode != "plain", **options, **request)
    counts = [it.usage for it in ([answer] if mode == "plain" else answer) if it.usage]
    return (counts[-1].prompt_tokens, counts[-1].completion_tokens) if counts else (None, None)


def _chat(clients, mode, model, text, most):
    return _openai(clients.openai.chat.completions.create, mode, model=model, messages=said(text), max_tokens=most)


def _completion(clients, mode, model, text, most):
    return _openai(clients.openai.completions.create, mode, model=model, prompt=text, max_tokens=most, echo=True)


def _response(clients, mode, model, text, most):
    request = {"model": model, "input": "Hello", "instructions": text, "max_output_tokens": most}
    answer = clients.openai.responses.create(stream=mode == "stream", **request)
    usage = (answer if mode == "plain" else list(answer)[-1].response).usage
    return usage.input_tokens, usage.output_tokens


def _message(clients, mode, model, text, most):
    request = {"model": model, "messages": said(text), "max_tokens": most}
    if mode == "plain":
        usage = clients.anthropic.messages.create(**request).usage
    else:
        with clients.anthropic.messages.stream(**request) as stream:
            usage = stream.get_final_message().usage
    return usage.input_tokens, usage.output_tokens


def _ollama(create, mode, most, **request):
    answer = create(stream=mode == "stream", options={"num_predict": most}, **request)
    last = answer if mode == "plain" else list(answer)[-1]
    return last.prompt_eval_count, last.eval_count


def _ollama_chat(clients, mode, model, text, most):
    return _ollama(clients.ollama.chat, mode, most, model=model, messages=said(text))


def _generate(clients, mode, model, text, most):
    return _ollama(clients.ollama.generate, mode, most, model=model, prompt=text)


def _embeddings(clients, _mode, model, text, most):
    return clients.openai.embeddings.create(model=model, input=[text] * 4 * most).usage.prompt_tokens, None


def _embed(clients, _mode, model, text, most):
    return clients.ollama.embed(model, [text] * 4 * most).prompt_eval_count, None


def _old_embeddings(clients, _mode, model, text, _most):
    assert clients.ollama.embeddings(model, text).embedding
    return None, None


_BOTH = ("plain", "stream")
_PATHS = {
    "/v1/chat/completions": (_chat, (*_BOTH, "stream with no count")),
    "/v1/completions": (_completion, (*_BOTH, "stream with no count")),
    "/v1/responses": (_response, _BOTH),
    "/v1/messages": (_message, _BOTH),
    "/v1/embeddings": (_embeddings, ["plain"]),
    "/api/chat": (_ollama_chat, _BOTH),
    "/api/generate": (_generate, _BOTH),
    "/api/embed": (_embed, ["plain"]),
    "/api/embeddings": (_old_embeddings, ["plain"]),
}
SHAPES = [(path, mode, ask) for path, (ask, modes) in _PATHS.items() for mode in modes]
