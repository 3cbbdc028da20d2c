"""The JSON API, its logins, and how it edits the project file."""

import http.client
import json
import re
from urllib.parse import urlencode

import yaml
from prometheus_client.parser import text_string_to_metric_families

from support.project import until

PASSWORD = "correct horse"
FORM = {"Content-Type": "application/x-www-form-urlencoded"}


class Api:
    def __init__(self, project, role="operator"):
        project.karez("user", "add", role, "--role", role, input=PASSWORD + "\n")
        self.token = project.karez("user", "token", role).stdout.strip()
        self.address = project.serve().address

    def raw(self, path, body=None, headers=None):
        connection = http.client.HTTPConnection(self.address)
        connection.request("GET" if body is None else "POST", path, body, headers or {})
        answer = connection.getresponse()
        return answer.status, answer.read().decode(), answer.headers

    def __call__(self, path, body=None, status=200):
        body = body and json.dumps(body)
        got, text, _ = self.raw(f"/api/v1/{path}", body, {"Authorization": f"Bearer {self.token}"})
        assert got == status, text
        return json.loads(text)


def test_actions_preview_run_and_leave_an_audit_entry(project):
    project.tasks("t: {shell: 'echo hello $bizdate'}")
    api = Api(project)
    request = {"action": "backfill", "names": ["w"], "from": "2026-01-01", "to": "2026-01-02"}
    preview = api("actions", request | {"dry_run": True})
    assert preview["command"] == "karez backfill w --from 2026-01-01 --to 2026-01-02" and len(preview["instances"]) == 2
    assert api("audit")["entries"] == []
    api("actions", request)
    until(lambda: api("backfills")["backfills"][0]["done"] == 2)
    assert [(entry["actor"], entry["command"]) for entry in api("audit")["entries"]] == [
        ("operator", preview["command"])
    ]
    cells = api("grid?to=2026-01-03&days=3&name=w.t")["rows"][0]["cells"]
    assert [cell and cell["state"] for cell in cells] == [None, "succeeded", "succeeded"]
    assert "hello 20260101" in api(f"instances/{cells[2]['instance']}")["log"]
    assert "unknown field `downstrem`" in api("actions", request | {"downstrem": True}, 400)["error"]["message"]
    assert "doesn't take --reason" in api("actions", request | {"reason": "x"}, 400)["error"]["message"]
    api("instances/99", status=404)
    api("grid?days=100000", status=400)


def test_metrics_are_read_by_the_prometheus_client(project, karez):
    project.tasks("good: {shell: 'true'}\nbad: {shell: 'false'}")
    karez.fails("run", "w")
    api = Api(project, "viewer")
    _, text, _ = api.raw("/metrics", headers={"Authorization": f"Bearer {api.token}"})
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    values = {(sample.name, *sample.labels.values()): sample.value for sample in samples}
    assert values["karez_healthy",] == 0 and values["karez_latest_run_instances", "w", "failed"] == 1
    assert [key[1] for key in values if key[0] == "karez_task_last_success_timestamp_seconds"] == ["w.good"]


def test_nothing_is_served_without_a_login(project, karez):
    project.tasks("t: {shell: 'true'}")
    karez("run", "w")
    api = Api(project, "viewer")
    paths = "status grid instances/1 logs/1 graph timeline workflows backfills audit actions tables sessions sql sync"
    for path in paths.split():
        assert api.raw(f"/api/v1/{path}")[0] == 401
        status, _, headers = api.raw(f"/ui/{path}")
        assert status == 303 and headers["Location"].startswith("/login?next=")
    assert api.raw("/metrics", headers={"Authorization": "Bearer wrong"})[0] == 401
    api("actions", {"action": "rerun", "names": ["w"]}, 403)
    api("sync", {"source": "db"}, 403)
    api("sql", {"sql": "select 1; drop table t"}, 403)
    assert api("sql", {"sql": "select 7 / 2, null"})["result"]["rows"] == [["3.5", None]]
    karez("user", "password", "viewer", input="another password")
    api("status", status=401)
    stored = karez.warehouse / "_karez/logins.db"
    assert b"$argon2id$" in stored.read_bytes() and b"another password" not in stored.read_bytes()
    assert stored.stat().st_mode & 0o077 == 0
    assert "10 to 200" in karez.fails("user", "add", "x", input="short")


def test_wrong_passwords_are_throttled(project):
    api = Api(project)
    assert api("login", {"name": "operator", "password": PASSWORD})["token"]
    for _ in range(5):
        api("login", {"name": "operator", "password": "wrong"}, 401)
    api("login", {"name": "operator", "password": PASSWORD}, 429)


def test_a_form_needs_its_token_and_this_site(project):
    project.tasks("t: {shell: 'true'}")
    api = Api(project)
    login = urlencode({"name": "operator", "password": PASSWORD, "next": "//elsewhere.example"})
    assert api.raw("/login", login, FORM | {"Origin": "http://elsewhere.example"})[0] == 403
    _, _, headers = api.raw("/login", login, FORM)
    assert headers["Location"] == "/" and "HttpOnly; SameSite=Lax" in headers["Set-Cookie"]
    session = FORM | {"Cookie": headers["Set-Cookie"].split(";")[0]}
    token = re.search(r'name="token" value="([^"]+)"', api.raw("/ui/actions?action=run&names=w", headers=session)[1])[1]
    action = "action=run&names=w"
    assert api.raw("/ui/actions", action, session)[0] == 403
    assert api.raw("/ui/actions", f"{action}&token={token}", session | {"Sec-Fetch-Site": "same-site"})[0] == 403
    assert api.raw("/api/v1/actions", json.dumps({"action": "run", "names": ["w"]}), session)[0] == 401
    assert api("audit")["entries"] == []
    assert api.raw("/ui/actions", f"{action}&token={token}", session)[0] == 303
    api.raw("/ui/logout", f"token={token}", session)
    assert api.raw("/ui/audit", headers=session)[0] == 303


def test_the_first_login_link_works_once(project, karez):
    served = project.serve()
    token = re.search(r"setup=(\S+)", served.log.read_text())[1]

    def first_login(name, setup):
        connection = http.client.HTTPConnection(served.address)
        connection.request("POST", "/login", urlencode({"name": name, "password": PASSWORD, "setup": setup}), FORM)
        return connection.getresponse().status

    assert [first_login("a", "guess"), first_login("a", ""), first_login("b", token), first_login("c", token)] == [
        401,
        401,
        303,
        401,
    ]
    assert karez.json("user", "list") == [{"name": "b", "role": "operator"}]


SOURCES = "sources: {db: {url_env: DB_URL}}\n"
FILES = {
    "no workflows, no last newline": SOURCES.strip(),
    "empty workflows": f"workflows: {{}}  # none yet\n{SOURCES}",
    "another workflow": f"workflows:\n  other:\n    tasks:\n      a: {{shell: x}}\n\n# sources\n{SOURCES}",
    "no tasks": f"{SOURCES}workflows:\n  w:\n    schedule: '0 1 * * *'  # after the backup\n",
    "a script that ends in a comment": f"{SOURCES}workflows:\n    w:\n        tasks:\n            a:\n"
    "                shell: |\n                    true\n\n                    # kept\n\n        catchup: none\n",
    "Windows": f"\ufeff{SOURCES}workflows:\n  w:\n    tasks:\n      # 昨天\n      a: {{shell: x}}\n".replace(
        "\n", "\r\n"
    ),
}


def test_saving_a_sync_only_adds_lines(project, karez, sqlite):
    sqlite.run('CREATE TABLE "no" (id INTEGER)')
    project.tasks("t: {shell: x}", sqlite)
    api, file = Api(project), project.folder / "karez.yaml"
    sync = {"from": "db", "tables": ["no"], "to": "ods.t", "where": 'id > 0 -- it\'s: "#1"\nand 1'}
    request = {
        "step": "save",
        "source": "db",
        "table": "no",
        "workflow": "w",
        "task": "new",
        "to": "ods.t",
        "where": sync["where"],
    }
    for case, before in FILES.items():
        file.write_bytes(before.encode())
        api("sync", request)
        after = file.read_bytes().decode()
        kept = iter(after.splitlines())
        assert all(line.replace(" {}", "") in kept for line in before.splitlines()), case
        expected = yaml.safe_load(before)
        expected.setdefault("workflows", {}).setdefault("w", {}).setdefault("tasks", {})["new"] = {"sync": sync}
        assert yaml.safe_load(after) == expected, case
        assert after.count("\r\n") in (0, after.count("\n")), case
    assert "exists" in api("sync", request, 409)["error"]["message"]
    for before in [f"{SOURCES}workflows: {{w: {{tasks: {{a: {{shell: x}}}}}}}}\n", f"{SOURCES}workflows: [broken"]:
        file.write_text(before)
        api("sync", request, 400)
        assert file.read_text() == before


def test_the_demo_runs_a_workflow_and_can_end_serving(karez):
    demo = karez.start("demo", karez.folder / "demo", "--serve=127.0.0.1:0")
    lines = iter(demo.stdout.readline, "")
    assert any(line == "backfill 1: 14 succeeded\n" for line in lines)
    connection = http.client.HTTPConnection(next(line for line in lines if "Serving" in line).split("//")[-1].strip())
    connection.request("GET", "/login")
    assert "There is no user yet" in connection.getresponse().read().decode()
