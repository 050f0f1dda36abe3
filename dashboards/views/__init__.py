"""The catalogue: one file a view."""

from dashboards.views.budgets import BUDGETS
from dashboards.views.insights import INSIGHTS
from dashboards.views.performance import PERFORMANCE
from dashboards.views.reliability import RELIABILITY
from dashboards.views.spend import SPEND

VIEWS = (SPEND, INSIGHTS, BUDGETS, PERFORMANCE, RELIABILITY)
PANELS = {panel.id: panel for view in VIEWS for panel in view.panels}
