"""Runs minx-serve on the loopback for as long as a row needs it."""

import contextlib
import json
import urllib.error
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from .bench import Bench
from .processes import CommandError, Scope


@dataclass
class Server:
    url: str
    scope: Scope

    def complete(self, **fields: object) -> Any:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        body = json.dumps({"ignore_eos": True, "return_token_ids": True} | fields).encode()
        try:
            with opener.open(self.url + "/v1/completions", body, self.scope.seconds_left()) as reply:
                return json.load(reply)
        except urllib.error.HTTPError as refusal:
            raise CommandError(f"status {refusal.code}: {refusal.read().decode(errors='replace')}") from refusal


@contextlib.contextmanager
def serving(bench: Bench, scope: Scope, *arguments: object, ranks: int = 1) -> Iterator[Server]:
    with scope.start(bench.command("minx-serve", *arguments, "--host=127.0.0.1", "--port=0", ranks=ranks)) as process:

        def announcements() -> list[str]:
            return [line for line in process.lines() if line.startswith("{")]

        scope.wait(process, announcements)
        if not announcements():
            raise process.failure()
        yield Server(json.loads(announcements()[0])["url"], scope)
