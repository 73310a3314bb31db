"""The real programs from npm, each set to reach nothing but a model server on loopback."""

import functools
import json
import os
import shutil
import subprocess
from pathlib import Path

from lanework.runtime.acp import AcpAgent
from tests.support.servers import unavailable

ROOT = Path(__file__).parents[3]
MODULES = ROOT / "tests" / "node" / "acp" / "node_modules"


@functools.cache
def _node():
    node = shutil.which("node", path=ROOT / ".node" / "bin") or shutil.which("node")
    version = node and subprocess.run([node, "--version"], capture_output=True, text=True, check=True).stdout
    return node if version and int(version[1:].partition(".")[0]) >= 22 else None


def environment(home):
    """All that a program gets: no variable of the developer's, and a home of its own."""
    if not (MODULES.is_dir() and _node()):
        unavailable("this needs Node 22, and: npm install --prefix tests/node/acp")
    home.mkdir(parents=True, exist_ok=True)
    path = f"{MODULES / '.bin'}:{Path(_node()).parent}:/usr/bin:/bin"
    return {"PATH": path, "HOME": str(home), "npm_config_offline": "true"}


def _agent(command, home, files, variables, options):
    env = dict.fromkeys(os.environ) | environment(home) | variables
    for name, content in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(json.dumps(content))
    return AcpAgent(command, env=env, **options)


def pi(server, home, **options):
    provider = {"baseUrl": f"{server.url}/v1", "api": "openai-completions", "apiKey": "dummy"}
    settings = {"defaultProvider": "mock", "defaultModel": "m", "quietStartup": True}
    files = {
        ".pi/agent/models.json": {"providers": {"mock": provider | {"models": [{"id": "m"}]}}},
        ".pi/agent/settings.json": settings | {"retry": {"enabled": False}},
    }
    return _agent("pi-acp", home, files, {"PI_OFFLINE": "1", "PI_TELEMETRY": "0"}, options)


def gemini(server, home, **options):
    settings = {
        "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        "privacy": {"usageStatisticsEnabled": False},
        "telemetry": {"enabled": False},
        "security": {"auth": {"selectedType": "gemini-api-key"}},
    }
    variables = {
        "GEMINI_API_KEY": "dummy",
        "GOOGLE_GEMINI_BASE_URL": server.url,
        "GEMINI_CLI_TRUST_WORKSPACE": "true",
    }
    return _agent(
        "gemini --acp -m gemini-2.5-flash", home, {".gemini/settings.json": settings}, variables, options
    )
