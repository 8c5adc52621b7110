"""A fabriq table with a watch on the whole world, and the check of what that watch says."""

from harness import BRIDGE, FABRIQ
from processes import eventually

WORLD = "--bbox=-180,-90,180,90"


def content(feature):
    """What a feature takes from its row."""
    if feature is None:
        return None
    x, y = feature["geometry"]["coordinates"]
    return {"x": x, "y": y, "state": feature["state"], "properties": feature["properties"]}


def replay(notifications):
    """Gives the contents that remain. Each notification must follow from the one before, and change something."""
    contents = {}
    for notification in notifications:
        id, old, new = notification["id"], content(notification["old"]), content(notification["new"])
        assert old == contents.get(id), f"a notification is missing or repeated before {notification}"
        assert new != old, f"nothing changed in {notification}"
        contents[id] = new
    return {id: last for id, last in contents.items() if last}


class Mirror:
    def __init__(self, stack, table):
        self.stack, self.table, self.queue = stack, table, f"{table}-heard"
        self.notifications = []
        stack.run(BRIDGE, "watch", "add", table, "--queue", self.queue, WORLD)

    def contents(self):
        features = self.stack.json_lines(BRIDGE, "query", self.table, WORLD)
        return {feature["id"]: content(feature) for feature in features}

    def hear(self):
        """Pops the notifications of all writes so far. Gives the new ones, as lists of "event reason" by id."""
        known = len(self.notifications)

        def pop():
            self.notifications += self.stack.json_lines(FABRIQ, "pop", self.queue, "--all")
            return self.stack.is_empty(self.queue)

        eventually(lambda: self.stack.is_empty(f"{self.table}.changes"), "the bridge to match all changes")
        eventually(pop, "the last notification")
        news = {}
        for notification in self.notifications[known:]:
            news.setdefault(notification["id"], []).append(f"{notification['event']} {notification['reason']}")
        return news

    def reach(self, expected):
        """Waits until the table holds `expected`, and then acts as `check`."""
        eventually(lambda: self.contents() == expected, "the mirror to equal the source")
        return self.check(expected)

    def check(self, expected):
        """Asserts that the table and the replay of all notifications both equal `expected`. Gives what `hear` does."""
        assert self.contents() == expected
        news = self.hear()
        assert replay(self.notifications) == expected
        return news
