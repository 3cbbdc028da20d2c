import base64
import hmac
from urllib.parse import parse_qs, urlsplit

import pytest

from support.project import until

TEXT_OF = {
    "plain": lambda body: f"{body['title']}\n{body['text']}\n{body['link']}",
    "dingtalk": lambda body: body["msgtype"] == "text" and body["text"]["content"],
    "wecom": lambda body: body["msgtype"] == "text" and body["text"]["content"],
    "feishu": lambda body: body["msg_type"] == "text" and body["content"]["text"],
    "slack": lambda body: body["text"],
}


def signed(key, message):
    return base64.b64encode(hmac.digest(key.encode(), message.encode(), "sha256")).decode()


@pytest.mark.parametrize("kind", TEXT_OF)
def test_one_alert_for_a_failure_and_one_for_its_recovery(project, karez, webhook, kind):
    head = f"alerts: {{webhook_env: HOOK, format: {kind}, link: 'https://karez.example/'}}"
    project.tasks(
        "a: {shell: 'echo \"<!channel>\"; test -e ok', retries: 1, retry_delay: 0s}\nb: {shell: 'true', after: a}",
        head=head,
    )
    karez.fails("run", "w")
    karez.fails("rerun", "w.a")
    (project.folder / "ok").touch()
    karez("rerun", "w.a", "--downstream")
    failure, recovery = map(TEXT_OF[kind], webhook.bodies)
    assert (
        "w.a failed" in failure and "Blocked tasks: 1" in failure and "https://karez.example/ui/instances/1" in failure
    )
    assert "Recovered" in recovery
    assert ("&lt;!channel&gt;" if kind == "slack" else "<!channel>") in failure


def test_robots_are_signed_for(project, karez, webhook):
    for kind in ["dingtalk", "feishu"]:
        project.write(f"alerts: {{webhook_env: HOOK, format: {kind}, secret_env: SIGN}}")
        karez("check", "--alerts", env={"SIGN": "SECabc"})
    (path, _), (_, body) = webhook.requests
    query = {name: value for name, [value] in parse_qs(urlsplit(path).query).items()}
    assert query["token"] == "hook-token" and query["sign"] == signed("SECabc", f"{query['timestamp']}\nSECabc")
    assert body["sign"] == signed(f"{body['timestamp']}\nSECabc", "")


def test_a_source_that_is_down_is_one_alert(project, karez, webhook, sqlite):
    project.tasks(
        "s: {sync: {from: db, tables: [a, b, c, t], to: 'ods.{table}'}}", sqlite, head="alerts: {webhook_env: HOOK}"
    )
    karez.fails("run", "w", env={"DB_URL": "sqlite:missing.db"})
    assert len(webhook.bodies) == 1 and len(project.answer("status")["failures"]) == 1


def test_a_refused_alert_is_sent_again_and_the_heartbeat_goes_on(project, karez, webhook):
    webhook.answers = [(200, {"errcode": 130101, "errmsg": "send too fast"})]
    head = "alerts: {webhook_env: HOOK, format: wecom, heartbeat_env: BEAT, heartbeat_every: 1s}"
    project.tasks("t: {shell: 'false'}", head=head)
    with_failures = karez.run("run", "w", env={"HOOK": None})
    assert "HOOK is not set" in with_failures.stderr and project.answer("status")["undelivered_alerts"] == 1
    assert "send too fast" in karez.fails("check", "--alerts")
    webhook.answers = [(500, {}), (500, {})]
    project.serve(BEAT=f"{webhook.url}/beat")
    until(lambda: project.answer("status")["undelivered_alerts"] == 0)
    until(lambda: [path for path, _ in webhook.requests].count("/beat") >= 3)
    assert len(webhook.bodies) >= 3
