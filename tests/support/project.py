"""A project folder, and a webhook on loopback."""

import json
import os
import signal
import textwrap
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from support.serve import Served


def until(condition, seconds=60):
    """The first true value of the condition."""
    end = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < end, "the condition never came true"
        time.sleep(0.05)
    return value


def days_ago(days):
    return datetime.now(UTC).date() - timedelta(days)


class Project:
    def __init__(self, karez):
        self.karez, self.folder = karez, karez.folder

    def write(self, text, zone="UTC"):
        """The first line of the text is line 3 of the file."""
        (self.folder / "karez.yaml").write_text(
            f"timezone: {zone}\nupkeep: 'off'\n" + textwrap.dedent(text).lstrip("\n")
        )

    def tasks(self, tasks, source=None, head="", workflow=""):
        """One workflow `w`, with the source `db`."""
        if source:
            self.karez.env["DB_URL"] = source.url
            head += "" if "sources:" in head else "\nsources: {db: {url_env: DB_URL}}"
        self.write(
            f"{head}\nworkflows:\n  w:\n    {workflow}\n    tasks:\n" + textwrap.indent(textwrap.dedent(tasks), " " * 6)
        )

    def answer(self, *arguments):
        """The JSON result, whatever the exit status."""
        return json.loads(self.karez.run("--json", *arguments).stdout)

    def instance(self, name, *options):
        paths = self.answer("why", name, *options).get("paths")
        return paths[0][0] if paths else {}

    def reaches(self, name, state, *options):
        return until(lambda: (found := self.instance(name, *options)).get("state") == state and found)

    def lines(self, name):
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    def serve(self, *options, **env):
        return Served(self.karez, *options, env=env)

    def attempt_processes(self):
        reports = (self.folder / ".karez/run").glob("*.report")
        firsts = [line for report in reports for line in self.lines(report)[:1]]
        return [json.loads(line)["process"] for line in firsts]

    def kill_attempts(self):
        """Each attempt is a process group that this project's karez started."""
        for group in self.attempt_processes():
            with suppress(ProcessLookupError, FileNotFoundError):
                if os.readlink(f"/proc/{group}/cwd") == str(self.folder):
                    os.killpg(group, signal.SIGKILL)

    def close(self):
        self.karez.close()
        self.kill_attempts()


class Webhook:
    """Keeps (path, body) of each request, and answers with the next of `answers`, else with success."""

    def __init__(self):
        self.requests, self.answers = [], []
        hook = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                status, answer = hook.answers.pop(0) if hook.answers else (200, {"errcode": 0})
                hook.requests.append((self.path, json.loads(body) if body else None))
                self.send_response(status)
                self.end_headers()
                self.wfile.write(json.dumps(answer).encode())

            do_GET = do_POST

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=[0.02], daemon=True).start()

    @property
    def bodies(self):
        return [body for _, body in self.requests if body]

    def close(self):
        self.server.shutdown()
        self.server.server_close()
