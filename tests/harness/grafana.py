"""What stands in for Grafana: its expansion of a panel's SQL, and its HTTP API."""

import json
import re

from tests.harness.provider import Reply

TOKEN = "glsa_for_tests"
PLUGIN = "grafana-clickhouse-datasource"
_CONDITIONAL = "$__conditionalAll("


def expand(sql, since, until, zone="utc", **variables):
    """As the plugin and Grafana do it. A variable that isn't given is All."""
    while (start := sql.rfind(_CONDITIONAL)) >= 0:
        found = re.compile(r"(.*?), \$(\w+)\)").match(sql, start + len(_CONDITIONAL))
        sql = sql[:start] + (found[1] if found[2] in variables else "1=1") + sql[found.end() :]

    def quoted(found):
        return ",".join("'" + each.replace("'", "\\'") + "'" for each in variables[found[1]])

    sql = re.sub(r"\$\{(\w+):singlequote\}", quoted, sql)
    sql = sql.replace("${tag}", variables.get("tag", "")).replace("${__timezone}", zone)
    for macro, time in (("$__fromTime", since), ("$__toTime", until)):
        sql = sql.replace(macro, f"toDateTime({int(time.timestamp())})")
    assert "$" not in sql
    return sql


class Api:
    """An `answer` for the fake provider."""

    def __init__(self):
        self.plugins = [PLUGIN, "prometheus"]
        self.sources, self.folders, self.dashboards = {}, {}, {}
        self.fault = None
        self.may_write = True

    def __call__(self, seen):
        if seen.headers.get("Authorization") != f"Bearer {TOKEN}":
            return Reply({"message": "Invalid API key"}, 401)
        if seen.method != "GET" and not self.may_write:
            return Reply({"message": "You'll need additional permissions"}, 403)
        path = seen.path.partition("?")[0].removeprefix("/grafana/api/").split("/")
        found = self._answer(seen.method, path, json.loads(seen.body or "{}"))
        return found or Reply({"message": "not found"}, 404)

    def _answer(self, method, path, body):
        match method, *path:
            case "GET", "plugins":
                return _list([{"id": name} for name in self.plugins])
            case "GET", "datasources":
                return _list([*self.sources.values()])
            case "GET", "datasources", "uid", uid if uid in self.sources:
                return Reply({k: v for k, v in self.sources[uid].items() if k != "secureJsonData"})
            case "GET", "datasources", "uid", uid, "health" if self.fault:
                return Reply({"status": "ERROR", "message": self.fault}, 400)
            case "GET", "datasources", "uid", uid, "health":
                return Reply({"status": "OK"})
            case "POST", "datasources":
                return _create(self.sources, body)
            case "PUT", "datasources", "uid", uid if uid in self.sources:
                self.sources[uid] |= body
                return Reply({"message": "Datasource updated"})
            case "GET", "folders", uid if uid in self.folders:
                return Reply(self.folders[uid])
            case "POST", "folders":
                return _create(self.folders, body)
            case "POST", "dashboards", "db" if body["folderUid"] in self.folders:
                versions = self.dashboards.setdefault(body["dashboard"]["uid"], [])
                if versions and not body["overwrite"]:
                    return Reply({"message": "version-mismatch"}, 412)
                versions.append(body["dashboard"])
                return Reply({"status": "success", "version": len(versions)})
        return None


def _list(items):
    return Reply(json.dumps(items).encode())


def _create(table, body):
    if body["uid"] in table:
        return Reply({"message": "already exists"}, 409)
    table[body["uid"]] = body
    return Reply(body)
