"""The dashboards' JSON against the types of @grafana/schema."""

import json
import subprocess

import pytest

from dashboards.grafana.exporting import all_dashboards
from tests.harness.tools import TOOLS, tool

_OPTIONS = {"stat": "Stat", "table": "Table", "timeseries": "TimeSeries"}
# JSON has an enum's values where TypeScript wants its members.
_HEAD = """
import type { Dashboard, FieldConfig, GraphFieldConfig } from "@grafana/schema";
type Json<T> = 0 extends 1 & T ? any : T extends string ? `${T}` : T extends (infer E)[] ? Json<E>[]
  : T extends object ? { [K in keyof T]: Json<T[K]> } : T;
""" + "".join(
    f'import type {{ Options as {name} }} from "@grafana/schema/dist/esm/raw/composable/'
    f'{kind}/panelcfg/x/{name}PanelCfg_types.gen";\n'
    for kind, name in _OPTIONS.items()
)


def _complaints(folder, dashboards):
    typed = [("Dashboard", dashboard) for dashboard in dashboards]
    for panel in (panel for dashboard in dashboards for panel in dashboard["panels"]):
        typed.append((f"Partial<{_OPTIONS[panel['type']]}>", panel.get("options", {})))
        if panel["type"] == "timeseries":
            typed.append(("GraphFieldConfig", panel["fieldConfig"]["defaults"].get("custom", {})))
    lines = [
        f"const c{n}: Json<{kind}> = {json.dumps(value)};" for n, (kind, value) in enumerate(typed)
    ]
    (folder / "check.ts").write_text(_HEAD + "\n".join(lines))
    (folder / "node_modules").symlink_to(TOOLS / "node_modules")
    flags = ["--noEmit", "--strict", "--skipLibCheck", "--module", "preserve"]
    command = [tool("tsc", only_ours=True), *flags, "check.ts"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert bool(done.returncode) == bool(done.stdout), done.stderr
    return done.stdout


def test_the_dashboards_fit_the_schema(tmp_path):
    assert _complaints(tmp_path, all_dashboards()) == ""


def test_the_check_can_fail(tmp_path):
    dashboard = all_dashboards()[0]
    dashboard["panels"][0]["options"]["graphMode"] = "sideways"
    dashboard["panels"][1]["titel"] = ""
    found = _complaints(tmp_path, [dashboard])
    assert "sideways" in found
    assert "titel" in found


@pytest.mark.parametrize("dashboard", all_dashboards(), ids=lambda each: each["uid"])
def test_no_two_panels_overlap(dashboard):
    places = [panel["gridPos"] for panel in dashboard["panels"]]
    cells = [
        (x, y)
        for at in places
        for x in range(at["x"], at["x"] + at["w"])
        for y in range(at["y"], at["y"] + at["h"])
    ]
    assert len(set(cells)) == len(cells)
    assert max(cells)[0] == 23
