"""The scripts of examples/news, run by bash while the database changes."""

import subprocess

import pytest

from support.karez import ROOT
from support.servers import PASSWORD, USER

NEWS = ROOT / "examples" / "news"
TABLES = {
    "user_profile": "user_id, real_name, career",
    "user_basic": "user_id, user_name, status",
    "news_channel": "channel_id, channel_name, sequence",
    "news_article_content": "article_id, REPLACE(content, '\\n', '')",
    "news_article_basic": "article_id, REPLACE(REPLACE(title, '\\n', ''), ',', ' '), status",
}


@pytest.fixture
def script(karez, mysql):
    mysql.run(*filter(str.strip, (NEWS / "source.sql").read_text().split(";\n")))
    links = karez.folder / "bin"
    links.mkdir()
    for name in ("sqoop", "karez"):
        (links / name).symlink_to(karez.binary)
    (karez.folder / "password").write_text(PASSWORD)
    env = karez.env | {
        "PATH": f"{links}:{karez.env['PATH']}",
        "NEWS_URL": f"jdbc:mysql://127.0.0.1:{mysql.server.port}/{mysql.name}",
        "NEWS_USER": USER,
        "NEWS_PASSWORD_FILE": str(karez.folder / "password"),
        "NEWS_DIR": str(karez.folder / "hive" / "news.db"),
    }

    def run(name):
        result = subprocess.run(["bash", NEWS / name], cwd=karez.folder, env=env, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr

    return run


def change(mysql, step):
    mysql.run(
        f"UPDATE user_profile SET career = IF({step} % 2, NULL, 'editor {step}') WHERE user_id = 1",
        f"UPDATE user_basic SET user_name = '读者{step}', last_login = NOW() WHERE user_id = 2",
        f"INSERT INTO news_channel (channel_name, sequence) VALUES ('channel {step}', {step})",
        f"UPDATE news_article_basic SET title = 'Draft {step},\\nrevised', status = {step + 2} WHERE article_id = 1",
        f"INSERT INTO news_article_content VALUES (100 + {step}, 'Line one,\\nline two')",
    )


@pytest.mark.parametrize(
    "scripts",
    [
        ["import_all.sh", "import_changes.sh", "import_changes.sh", "import_all.sh", "import_changes.sh"],
        ["import_changes.sh", "create_tables.sh", "import_changes.sh", "import_all.sh", "import_changes.sh"],
    ],
)
def test_the_warehouse_follows_the_database(sqoop, mysql, script, scripts):
    for step, name in enumerate(scripts):
        if name != "create_tables.sh":
            change(mysql, step)
        script(name)
        if step == 0 and name == "import_changes.sh":
            continue
        for table, columns in TABLES.items():
            query = f"SELECT {columns} FROM {{}}{table} ORDER BY 1"
            assert sqoop.sql(query.format("news.")) == mysql.run(query.format("")), f"{table} after {name}"
    assert sqoop.sql("SELECT count(*) FROM news.news_channel WHERE is_visible") == [
        (len(mysql.run("SELECT * FROM news_channel")) - 1,)
    ]
