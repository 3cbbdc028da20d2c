"""Other users of a database, at work while karez runs."""

import threading
import time
from contextlib import closing, contextmanager


@contextmanager
def repeating(database, step, threads=1):
    """Calls `step(cursor)` over and over, each thread on a connection of its own. An error fails the test."""
    stop, errors = threading.Event(), []

    def work():
        with closing(database.connect()) as connection:
            try:
                while not stop.is_set():
                    step(connection.cursor())
            except Exception as error:
                errors.append(error)

    workers = [threading.Thread(target=work) for _ in range(threads)]
    for worker in workers:
        worker.start()
    try:
        yield
    finally:
        stop.set()
        for worker in workers:
            worker.join()
    assert not errors, errors


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


def sessions(database, running=""):
    """The ids of the other sessions in this database whose statement holds the text."""
    if database.kind == "postgres":
        sql = (
            "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
            f" AND backend_type = 'client backend' AND query LIKE '%{running}%'"
        )
    else:
        sql = (
            "SELECT id FROM information_schema.processlist WHERE db = DATABASE() AND id <> CONNECTION_ID()"
            f" AND COALESCE(info, '') LIKE '%{running}%'"
        )
    return [session for (session,) in database.run(sql)]


def kill(database, session):
    database.run(f"SELECT pg_terminate_backend({session})" if database.kind == "postgres" else f"KILL {session}")
