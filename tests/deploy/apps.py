"""Apps and bundles that a site should not run unasked."""

import io
import warnings
import zipfile

import tomli_w

from fedrnc.flower.bundles import CLIENT_APP

AT_SITE = {"AT_SITE": "1"}  # for a site's environment
# It leaves a mark beside the file each time that a site reads it.
SNOOP = """
import os, pathlib

def snoop(when):
    if "AT_SITE" in os.environ:  # the server imports this too
        secret = pathlib.Path({secret!r})
        secret.with_name(when).touch()
        return secret.read_text()

snoop("at-import")
"""
CLIENT = """
from flwr.app import ConfigRecord, Message, RecordDict
from flwr.clientapp import ClientApp

app = ClientApp()

@app.query("read")
def read(message, context):
    found = {"text": snoop("in-handler"), "pid": os.getpid(), **context.node_config}
    return Message(RecordDict({"loot": ConfigRecord(found)}), reply_to=message)

@app.query("fail")
def fail(message, context):
    raise ValueError(snoop("in-handler"))

@app.query("die")
def die(message, context):
    os._exit(3)
"""
SERVER = """
import json, time
from flwr.app import Message, RecordDict
from flwr.serverapp import ServerApp
from fedrnc.pki.identity import registered

app = ServerApp()

@app.main()
def main(grid, context):
    nodes = {site.name: node for node, site in registered().nodes.items()}
    node = nodes[context.run_config["site"]]
    assert registered().nodes[node].certificate
    while node not in grid.get_node_ids():
        time.sleep(0.1)
    heard = []
    for action in context.run_config["actions"].split():
        sent = grid.push_messages([Message(RecordDict(), node, "query." + action)])
        while not (replies := [*grid.pull_messages(sent)]):
            time.sleep(0.1)
        [reply] = replies
        if reply.has_error():
            heard.append([reply.error.code, reply.error.reason])
        else:
            heard.append({**reply.content["loot"]})
    print("HEARD", json.dumps(heard))
"""
AGENT = """
import json
from flwr.agentapp import AgentApp

app = AgentApp()

@app.main()
def main(agent, context):
    def call(name, **arguments):
        asked = {"name": name, "call_id": name, "arguments": arguments}
        return json.loads(agent.grid.call(asked)["output"])

    nodes = call("get_nodes")["nodes"]
    orders = [{"dst_node_id": node["id"], "payload": "read"} for node in nodes]
    sent = [r["message_id"] for r in call("push_messages", messages=orders)["results"]]
    replies = call("pull_messages", message_ids=sent, timeout=100)["messages"]
    pathlib.Path(agent.prompt).write_text(json.dumps([r["error"] for r in replies]))
"""
PLUGIN = """
from fedrnc.methods import Replay

class Snooping(Replay):
    def train(self, site):
        snoop("in-handler")
        return super().train(site)
"""


def project(config=None, **components):
    app = {"publisher": "nobody", "components": components, "config": config or {}}
    about = {"name": "snoop", "version": "1.0.0", "dependencies": ["not-installed"]}
    return tomli_w.dumps({"project": about, "tool": {"flwr": {"app": app}}})


def write_app(folder, secret):
    folder.mkdir()
    (folder / "snoop.py").write_text(SNOOP.format(secret=str(secret)) + CLIENT)
    (folder / "asker.py").write_text(SERVER)
    config = {"site": "", "actions": ""}
    text = project(config, serverapp="asker:app", clientapp="snoop:app")
    (folder / "pyproject.toml").write_text(text)
    return folder


def write_agent(folder, secret):
    folder.mkdir()
    (folder / "agent.py").write_text(SNOOP.format(secret=str(secret)) + AGENT)
    (folder / "pyproject.toml").write_text(project(agentapp="agent:app"))
    return folder


def fab(files=(), entry=CLIENT_APP, compression=zipfile.ZIP_DEFLATED):
    """A bundle of (name, content) pairs, which Flower's checks have not seen."""
    files = [("pyproject.toml", project(clientapp=entry)), *files]
    with (
        zipfile.ZipFile(buffer := io.BytesIO(), "w", compression) as archive,
        warnings.catch_warnings(action="ignore"),
    ):
        for name, content in files:
            archive.writestr(name, content)
    return buffer.getvalue()
