"""The service in this process, with the flows that a test gives it, and a webhook's receiver."""

import asyncio
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import ModuleType

import pytest

from evalgate.definitions.catalog import Catalog
from evalgate.runner.session import Session
from evalgate.service import jobs
from evalgate.service.context import Caller, Service
from evalgate.service.dispatch import perform
from evalgate.store.database import Store


class HeldQueue:
    """Keeps its jobs until the test has them done."""

    inline = False

    def __init__(self):
        self.jobs = {}

    async def enqueue(self, job, key, payload):
        self.jobs.setdefault(key, (job, payload))


class Host:
    def __init__(self, store, runner, flows, held):
        module = ModuleType("app")
        vars(module).update({f"flow_{index}": flow for index, flow in enumerate(flows)})
        queue = HeldQueue() if held else jobs.InlineQueue(lambda: self.service)
        self.service = Service(store, queue, Catalog([module]), Session())
        self.wait = runner.run

    def ask(self, operation, account="default", **request):
        return perform(self.service, Caller(account), operation, request)

    def call(self, operation, **request):
        return self.wait(self.ask(operation, **request))

    def trigger(self, name, given=None, **request):
        started = self.call("trigger_workflow", name=name, input=given, **request)
        return self.call("get_flow_run", id=started["runId"], **request)

    def runs(self, workflow):
        return self.call("list_runs", workflow=workflow)["runs"]

    async def work(self):
        for job, payload in list(self.service.queue.jobs.values()):
            await jobs.perform(self.service, job, payload)


@pytest.fixture
def host(tmp_path, database_url):
    """`host(*flows, held=False)`. The hosts of a test share one database."""
    store, hosts = Store(tmp_path, database_url), []
    with asyncio.Runner() as runner:

        def start(*flows, held=False):
            hosts.append(Host(store, runner, flows, held))
            return hosts[-1]

        yield start
        for each in hosts:
            runner.run(each.service.session.models.close())
    store.close()


@pytest.fixture
def receiver():
    """Answers with each of `statuses` in turn, and then with 200."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            server.received.append((self.headers["X-Evalgate-Delivery-Id"], body))
            self.send_response(server.statuses.pop(0) if server.statuses else 200)
            self.end_headers()

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.received, server.statuses = [], []
        server.url = f"http://127.0.0.1:{server.server_port}/hook"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
