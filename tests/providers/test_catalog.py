import subprocess
import sys

import pytest

from lanework.providers import (
    AnthropicModel,
    OpenAIChatModel,
    OpenAIResponsesModel,
    UsageError,
    known_models,
    resolve_model,
)

LOOPBACK = "http://127.0.0.1:1"


@pytest.mark.parametrize(
    ("name", "adapter", "model_id"),
    [
        ("anthropic/claude-opus-5", AnthropicModel, "claude-opus-5"),
        ("openai/gpt-5.5", OpenAIResponsesModel, "gpt-5.5"),
        ("openai-chat/meta/llama-4:free", OpenAIChatModel, "meta/llama-4:free"),
    ],
)
def test_a_name_picks_its_adapter(name, adapter, model_id):
    model = resolve_model(name)
    assert (type(model), model.name, model.id) == (adapter, name, model_id)


@pytest.mark.parametrize("name", ["", "gpt-5.5", "gemini/pro", "openai/", "openai/ ", "/x", None])
def test_a_bad_name_lists_the_valid_forms(name):
    with pytest.raises(UsageError, match=r"anthropic/<id>.*openai/<id>.*openai-chat/<id>"):
        resolve_model(name)


@pytest.mark.parametrize(
    "option",
    [
        {"base_url": "localhost:8080"},
        {"base_url": "http://127.0.0.1:port"},
        {"context_window": 0},
        {"context_window": "8k"},
        {"dialect": "klingon"},
        {"api_key": b"bytes"},
        {"extra_body": {"stream": False}},
        {"extra_body": {"seed": object()}},
    ],
)
def test_a_bad_option_is_named(option):
    with pytest.raises(UsageError, match=next(iter(option))):
        OpenAIChatModel("m", **option)


def test_resolving_imports_nothing_heavy():
    code = (
        "import sys; from lanework.providers import known_models, resolve_model\n"
        "assert [resolve_model(name).name for name in known_models()] == known_models()\n"
        "print([name for name in ('anthropic', 'openai', 'httpx2', 'genai_prices') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
    assert "anthropic/claude-opus-5" in known_models()


def test_only_the_adapter_that_is_used_is_imported():
    code = (
        "import sys; from lanework.runtime import open_runtime; from lanework import providers\n"
        "loaded = lambda: [name for name in sys.modules if name.endswith(('.openai_chat', '_messages'))]\n"
        "print(loaded(), 'OpenAIChatModel' in dir(providers), providers.AnthropicModel.__name__, loaded())"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == (
        "[] True AnthropicModel ['lanework.providers.adapters.anthropic_messages']\n"
    )


async def test_windows_come_from_the_price_list_unless_given():
    async def window(model_id, **options):
        return (await AnthropicModel(model_id, base_url=LOOPBACK, **options).describe()).context_window

    assert await window("claude-haiku-4-5") == 200_000
    assert await window("claude-haiku-4-5", context_window=4096) == 4096
    assert await window("home-made") is None


async def test_open_weights_on_an_unknown_server_do_not_get_the_vendors_listing():
    info = await OpenAIChatModel("gpt-oss-20b", base_url=LOOPBACK, images=False).describe()
    assert (info.name, info.context_window, info.images) == ("openai-chat/gpt-oss-20b", None, False)
    assert info.thinking_levels == ("low", "medium", "high")
