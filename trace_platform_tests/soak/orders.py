"""Work that maintainers are told to do. An order stands until one of them has finished it."""

import json
import random
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Order:
    file: Path
    work: dict

    def finish(self):
        self.file.unlink(missing_ok=True)

    def is_finished(self):
        return not self.file.exists()


class Orders:
    """Files in a folder that all processes share."""

    def __init__(self, folder):
        self._folder = folder / "orders"
        self._folder.mkdir(exist_ok=True)

    def give(self, task, **details):
        draft, work = self._folder / uuid.uuid4().hex, {"task": task, **details}
        draft.write_text(json.dumps(work))
        return Order(draft.rename(draft.with_suffix(".json")), work)

    def any(self, is_wanted):
        """A standing order whose task passes the test, if there is one."""
        standing = []
        for file in self._folder.glob("*.json"):
            with suppress(FileNotFoundError):
                standing.append(Order(file, json.loads(file.read_text())))
        wanted = [order for order in standing if is_wanted(order.work["task"])]
        return random.choice(wanted) if wanted else None
