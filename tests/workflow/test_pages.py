"""The web pages, in Chromium."""

import re

import pytest
from playwright.sync_api import expect, sync_playwright

from support.karez import ROOT
from support.project import days_ago, until
from support.serve import ACCESS

PASSWORD = "correct horse"
MARKUP = "<img src=x onerror=alert(1)>"
PAGES = ["status", "grid", "graph", "timeline", "workflows", "backfills", "tables", "sql", "sessions", "audit"]

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path="/usr/bin/chromium")


@pytest.fixture
def page(browser):
    """Fails the test on a script error, a dialog, a breach of policy, a server fault or a foreign request."""
    context, faults = browser.new_context(), []
    page = context.new_page()
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    page.on("response", lambda response: response.status == 500 and faults.append(response.url))
    page.on("request", lambda request: re.match("http://127.0.0.1:|data:", request.url) or faults.append(request.url))
    yield page
    context.close()
    assert faults == []


def press(page, name):
    page.locator("main").get_by_role("button", name=name, exact=True).click()


def follow(page, name):
    page.locator("main").get_by_role("link", name=name, exact=True).first.click()


def log_in(project, page, role="operator"):
    project.karez("user", "add", role, "--role", role, input=PASSWORD)
    served = project.serve()
    page.goto(served.url)
    page.get_by_label("Name").fill(role)
    page.get_by_label("Password").fill(PASSWORD)
    page.keyboard.press("Enter")
    page.get_by_role("button", name="Log out").wait_for()
    return served.url


def test_from_the_first_login_to_a_repaired_backfill(project, karez, page, mysql):
    mysql.run("CREATE TABLE orders (id INT PRIMARY KEY, card VARCHAR(19), day DATE, paid DATE)", "SET sql_mode = ''")
    mysql.insert("orders", [(n, "4111", days_ago(n), "2021-00-09" if n == 3 else "2021-01-09") for n in range(1, 9)])
    karez.env["SHOP_URL"] = mysql.url
    project.write("sources:\n  shop: {url_env: SHOP_URL}  # the replica\n\n# ask Li before editing\n")
    before = (project.folder / "karez.yaml").read_text()
    served = project.serve()

    page.goto(re.search(r"http://\S+setup=\S+", served.log.read_text())[0])
    page.get_by_label("Name").fill("li")
    page.get_by_label("Password").fill(PASSWORD)
    press(page, "Create and log in")
    follow(page, "New sync")
    page.locator("[name=source]").select_option("shop")
    page.locator("[name=table]").select_option("orders")
    expect(page.get_by_role("row", name="card")).to_contain_text("varchar(19)")
    page.get_by_role("checkbox", name="card").uncheck()
    page.get_by_label("Filter").fill("day = '${yyyy-mm-dd-x}'")
    expect(page.get_by_role("alert")).to_contain_text("column")
    page.get_by_label("Filter").fill("day = '${yyyy-mm-dd}'")
    expect(page.locator("#preview")).to_contain_text(f"day = '{days_ago(1)}'")
    expect(page.locator("#preview")).to_contain_text(f"ods.orders/ds={days_ago(1):%Y%m%d}")
    press(page, "Test run")
    expect(page.locator("#preview")).to_contain_text("The test read 1 rows and wrote nothing")
    assert not karez.path("ods.orders").exists()
    press(page, "Save")
    expect(page.locator("main")).to_contain_text("nightly.sync_orders is saved")
    assert (project.folder / "karez.yaml").read_text() == before + (
        'workflows:\n  nightly:\n    schedule: "30 0 * * *"\n    tasks:\n      sync_orders:\n        sync:\n'
        "          from: shop\n          tables: [orders]\n          to: ods.orders\n"
        '          partition: "ds=${bizdate}"\n'
        "          where: \"day = '${yyyy-mm-dd}'\"\n          exclude_columns: [card]\n"
    )

    follow(page, "Backfill")
    command = f"karez backfill nightly.sync_orders --from {days_ago(7)} --to {days_ago(1)}"
    expect(page.locator("#preview")).to_contain_text(command)
    page.get_by_label("Dates at once").fill("2")
    expect(page.locator("#preview")).to_contain_text(f"{command} --parallel 2")
    press(page, "Confirm")
    expect(page.locator("main")).to_contain_text("6 of 7 done")
    expect(page.locator("main")).to_contain_text("1 failed")

    page.goto(f"{served.url}/ui/tables/ods.orders")
    expect(page.locator(".gap")).to_have_attribute("title", str(days_ago(3)))
    page.get_by_role("link", name="Overview").click()
    expect(page.locator(".cause")).to_contain_text("2021-00-09")
    expect(page.locator(".cause")).to_contain_text("null_unfit_values: true")
    follow(page, "nightly.sync_orders.orders")
    expect(page.locator("#log")).to_contain_text("paid")
    expect(page.locator("#rendered")).to_contain_text(f"day = '{days_ago(3)}'")
    mysql.run("UPDATE orders SET paid = '2021-01-09'")
    follow(page, "Rerun")
    press(page, "Confirm")
    expect(page.locator("h1")).to_contain_text("succeeded")
    assert [row[0] for row in karez.rows("ods.orders")] == list(range(1, 8))
    page.get_by_role("link", name="Audit").click()
    expect(page.get_by_role("row").nth(1)).to_contain_text(
        f"karez rerun nightly.sync_orders.orders --bizdate {days_ago(3)}"
    )


def test_a_live_log_then_kill_the_blocking_path_mark_success_and_freeze(project, karez, page):
    script = "echo first; while [ ! -e go ]; do sleep 0.05; done; echo second; sleep 300"
    project.tasks(f"a: {{shell: '{script}'}}\nb: {{shell: 'true', after: a}}\nc: {{shell: 'true', after: b}}")
    url = log_in(project, page)
    karez("run", "w", "--detach")
    first, last = (f"{url}/ui/instances/{project.instance(name)['id']}" for name in ["w.a", "w.c"])
    page.goto(first)
    expect(page.locator("#log")).to_contain_text("first")
    (project.folder / "go").touch()
    expect(page.locator("#log")).to_contain_text("second")
    follow(page, "Kill")
    press(page, "Confirm")
    expect(page.locator("h1")).to_contain_text("killed")
    page.goto(last)
    expect(page.locator(".banner.warn")).to_contain_text("Blocked by w.a")
    expect(page.locator(".edge.lit")).to_have_count(2)
    page.locator(".node.killed").click()
    for action in ["Mark success", "Freeze"]:
        follow(page, action)
        page.get_by_label("Reason").fill("not needed")
        press(page, "Confirm")
    project.reaches("w.c", "succeeded")
    page.goto(f"{url}/ui/workflows")
    follow(page, "Unfreeze")
    press(page, "Confirm")
    until(lambda: karez.json("status")["freezes"] == [])


def test_the_overview_shows_deadlines_and_a_backfill_can_be_paused(project, karez, page):
    gated = "t: {shell: 'while [ -e hold ]; do sleep 0.05; done', deadline: 4s}"
    project.write(f"workflows: {{w: {{schedule: '* * * * * *', tasks: {{{gated}}}}}, old: {{tasks: {{{gated}}}}}}}")
    url = log_in(project, page)
    until(lambda: any(path[0]["state"] == "succeeded" for path in project.answer("why", "w.t").get("paths", [])))
    (project.folder / "hold").touch()
    karez("backfill", "old", "--from", days_ago(3), "--to", days_ago(1), "--detach")
    expect(page.locator("main")).to_contain_text("expected")
    expect(page.locator(".badge.failed", has_text="late").first).to_be_visible()
    page.goto(f"{url}/ui/backfills")
    follow(page, "Pause")
    press(page, "Confirm")
    (project.folder / "hold").unlink()
    expect(page.locator("main")).to_contain_text("1 of 3 done")
    follow(page, "Resume")
    press(page, "Confirm")
    expect(page.locator("main")).to_contain_text("3 of 3 done")


def test_a_viewer_is_refused_each_action(project, karez, page, sqlite):
    project.tasks("t: {shell: 'false'}", sqlite)
    karez.fails("run", "w")
    url = log_in(project, page, "viewer")
    for path in [*PAGES, "instances/1"]:
        assert page.goto(f"{url}/ui/{path}").ok
        assert page.locator("a[href^='/ui/actions'], a[href^='/ui/sync']").count() == 0
    token = page.locator("[name=token]").input_value()
    actions = "run rerun backfill kill mark-success freeze unfreeze pause resume cancel".split()
    for path, form in [
        *[("actions", {"action": action, "names": "w"}) for action in actions],
        ("sync", {"step": "save"}),
    ]:
        answer = page.request.post(f"{url}/ui/{path}", form=form | {"token": token})
        assert answer.status == 403 and "Only an operator" in answer.text()
    page.goto(f"{url}/ui/sql")
    page.get_by_label("SQL").fill("create table t (n int)")
    press(page, "Run")
    expect(page.get_by_role("alert")).to_contain_text("Only an operator")
    page.goto(f"{url}/ui/audit")
    assert page.locator("tbody tr").count() == 1 and not karez.path("default.t").exists()


def test_markup_in_names_values_and_logs_is_text(project, karez, page, sqlite):
    sqlite.run(f'CREATE TABLE "{MARKUP}" ("{MARKUP}" TEXT)', f"INSERT INTO \"{MARKUP}\" VALUES ('{MARKUP}')")
    tasks = f"""
        s: {{sync: {{from: db, tables: "*", to: "ods.{MARKUP}"}}}}
        t: {{shell: "echo '{MARKUP}'; false", description: "{MARKUP}", after: s}}
        """
    project.tasks(tasks, sqlite)
    karez.fails("run", "w")
    karez("freeze", "w.s", "--reason", MARKUP)
    url = log_in(project, page)
    table = f"tables/ods.{MARKUP}"
    for path in [
        "status",
        "grid",
        "graph",
        "timeline",
        "workflows",
        "tables",
        table,
        "audit",
        "instances/2",
        "instances/3",
    ]:
        page.goto(f"{url}/ui/{path}")
        assert MARKUP in page.locator("main").text_content() and page.locator("main img").count() == 0, path
    page.goto(f"{url}/ui/sync")
    page.locator("[name=source]").select_option("db")
    page.locator("[name=table]").select_option(MARKUP)
    press(page, "Test run")
    expect(page.locator("#preview td")).to_have_text(MARKUP)
    assert page.goto(f"{url}/ui/logs/3").headers["content-type"].startswith("text/plain")
    assert page.locator("img").count() == 0


def test_sql_has_a_row_limit_and_can_be_cancelled(project, karez, page, sqlite):
    sqlite.run("CREATE TABLE t (n INTEGER)")
    sqlite.insert("t", [(n,) for n in range(3000)])
    karez("import", sqlite.url, "t", "--to", "t")
    page.goto(f"{log_in(project, page, 'viewer')}/ui/sql")
    page.get_by_label("SQL").fill("select max(a.n * b.n % (c.n + 1) + d.n) from t a, t b, t c, t d")
    press(page, "Run")
    # A cancel can overtake its query, so it is pressed until it takes.
    until(lambda: page.evaluate("document.forms[1].stop.click()") or page.get_by_role("alert").count())
    expect(page.get_by_role("alert")).to_contain_text("cancelled")
    page.get_by_label("Row limit").fill("7")
    page.get_by_label("SQL").fill("select n, null as nothing from t order by n")
    page.keyboard.press("Control+Enter")
    expect(page.locator("#preview tbody tr")).to_have_count(7)
    expect(page.locator("#preview")).to_contain_text("Only the first 7 rows")


def test_tunnel_sessions_and_tables_need_no_project(project, karez, page):
    karez("sql", "-e", "create database shop; create table shop.t (n bigint) partitioned by (region string)")
    (project.folder / "in.txt").write_text("41\n")
    url = log_in(project, page)
    expect(page.get_by_role("alert")).to_contain_text("Run karez init")
    karez("tunnel", "upload", "in.txt", "shop.t/region=north", "-acp", "true", "-te", url, env=ACCESS)
    page.get_by_role("link", name="Tunnel sessions").click()
    expect(page.get_by_role("row", name="upload")).to_contain_text("shop.t/region=north")
    follow(page, "shop.t")
    follow(page, "region=north")
    expect(page.locator("#sample")).to_contain_text("41")


def test_chinese_dark_a_phone_and_the_keyboard(project, karez, page):
    project.tasks("a: {shell: 'true'}\nb: {shell: 'false'}")
    karez.fails("backfill", "w", "--from", days_ago(3), "--to", days_ago(2))
    url = log_in(project, page)
    page.goto(f"{url}/ui/grid")
    signs = "cells => cells.map(cell => getComputedStyle(cell, '::before').content)"
    found = page.locator("main > .counts i").evaluate_all(signs)
    assert len(set(found)) == len(found) == 11
    page.locator(".grid a.name").first.focus()
    for key in ["ArrowRight", "ArrowRight", "ArrowDown", "Enter"]:
        page.keyboard.press(key)
    expect(page).to_have_title(f"w.b {days_ago(3)} · karez")

    page.get_by_role("button", name="Light or dark").click()
    page.get_by_role("button", name="中文").click()
    expect(page.get_by_role("link", name="重跑")).to_be_visible()
    assert page.evaluate("getComputedStyle(document.documentElement).colorScheme") == "dark"
    page.set_viewport_size({"width": 375, "height": 700})
    for path in [*PAGES, "instances/1", "sync", "actions?names=w"]:
        assert page.goto(f"{url}/ui/{path}").ok
        assert page.evaluate("document.documentElement.scrollWidth") <= 375, path


def test_every_phrase_of_the_templates_has_its_chinese():
    web = ROOT / "crates/karez-server/src/web"
    chinese = dict(line.split("\t") for line in (web / "zh.tsv").read_text().splitlines())
    phrases = {phrase for path in web.glob("templates/*") for phrase in re.findall(r'\bt\("([^"]*)"', path.read_text())}
    assert phrases - chinese.keys() == set()
    for english, translated in chinese.items():
        assert sorted(re.findall(r"{\d}", english)) == sorted(re.findall(r"{\d}", translated))
