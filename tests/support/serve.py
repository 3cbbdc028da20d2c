"""A running `karez serve` on a free loopback port."""

import json

ACCESS = {"KAREZ_ACCESS_ID": "tester", "KAREZ_ACCESS_KEY": "a-key-for-tests"}


class Served:
    def __init__(self, karez, *options, env=None):
        self.karez, self.options, self.env, self.address = karez, options, ACCESS | (env or {}), "127.0.0.1:0"
        self.log = karez.folder / "serve.log"
        self.start()

    def start(self):
        """Again on the same port."""
        with open(self.log, "a") as log:
            arguments = ["--json", "serve", "--listen", self.address, *self.options]
            self.process = self.karez.start(*arguments, env=self.env, stderr=log)
        line = self.process.stdout.readline()
        assert line and "url" in json.loads(line), self.log.read_text()
        self.url = json.loads(line)["url"]
        self.address = self.url.split("//")[1]

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.kill()
        self.start()
