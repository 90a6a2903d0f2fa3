"""Reads the file of `--tools`."""

import json

from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.errors import UsageError
from tokenloom.transforms.core.rejects import Rejected
from tokenloom.transforms.normalize.layout import Reading
from tokenloom.transforms.normalize.messages.tools import read_tools
from tokenloom.transforms.normalize.values import as_structure
from tokenloom.transforms.storage import Storage, canonical_url
from tokenloom.transforms.storage.store import shown

_EXPECTED = 'It must hold a JSON list of tool definitions, each an object with a "name".'


def load_tools(name: str, storage: Storage) -> str:
    """The definitions as JSON, in the spelling that chat templates take."""
    url = canonical_url(name)
    try:
        data = storage.read(url)
        given = as_structure(data.decode(json.detect_encoding(data)), "tools")
        # A whole request will do, and so will an MCP server's answer to tools/list.
        given = given.get("tools", given) if isinstance(given, dict) else given
        tools = read_tools(given, "tools", Reading(Task.SFT))
    except (FileNotFoundError, IsADirectoryError):
        raise UsageError(f"--tools {shown(url)} is not a file. Check the path.") from None
    except UnicodeError:
        raise UsageError(f"--tools {shown(url)} is not text. {_EXPECTED}") from None
    except Rejected as rejected:
        raise UsageError(f"--tools {shown(url)}: {rejected.detail} {_EXPECTED}") from None
    if not tools:
        raise UsageError(f"--tools {shown(url)} defines no tool. {_EXPECTED}")
    for number, tool in enumerate(tools, 1):
        if not isinstance(function := tool.get("function"), dict) or not function.get("name"):
            raise UsageError(f"--tools {shown(url)}: tool {number} has no name. {_EXPECTED}")
    return json.dumps(tools)
