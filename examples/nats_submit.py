"""Run a command on a Dunlin cluster with nothing but a NATS client (pip install nats-py).

python nats_submit.py ~/.dunlin/client.toml echo hello
"""

import argparse
import asyncio
import json
import ssl
import sys
import tomllib
from pathlib import Path

import nats


async def run(url: str, settings: dict[str, str], command: list[str]) -> int:
    authority = settings.get("tls_ca")
    tls = ssl.create_default_context(cadata=authority) if authority else None
    user, password = settings["user"], settings["password"]
    connection = await nats.connect(url.split(","), user=user, password=password, tls=tls)
    request = {"command": command, "wait": True}
    message = await connection.request("dunlin.submit", json.dumps(request).encode(), timeout=60)
    await connection.close()

    reply = json.loads(message.data)
    if "error" in reply:
        print(reply["error"]["message"], file=sys.stderr)
        return 2
    print(reply.get("stdout", ""), end="")
    if reply["state"] != "succeeded":
        print(reply.get("reason", reply["state"]), file=sys.stderr)
        return 1
    return 0


def main() -> int:
    parser = argparse.ArgumentParser(description="Run a command on a Dunlin cluster.")
    parser.add_argument("--url", help="where NATS is, if not where the settings say")
    parser.add_argument("settings", type=Path, help="the cluster's client.toml")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    settings = tomllib.loads(arguments.settings.read_text())
    url = arguments.url or settings["nats_url"]
    return asyncio.run(run(url, settings, arguments.command))


if __name__ == "__main__":
    sys.exit(main())
