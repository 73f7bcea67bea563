"""Plans for tests, built from the smallest whole one."""

import yaml

from medagentrx.criteria.suite import Rules
from medagentrx.legacy.plans import read_under
from medagentrx.plan.loader import parse_plan
from medagentrx.plan.methods import METHOD

NON_INFERIOR = {"metric": "auroc", "test": "non_inferiority", "vs": ["previous"], "margin": 0.02}
MINIMAL = f"""\
pccp_version: "1.0"
plan: {{id: TEST, revision: 1}}
max_updates: 1
modifications:
  - {{id: M1, type: retrain_same_architecture, automatic: true}}
data_management:
  locked_test_set:
    sha256: {"a" * 64}
    max_evaluations: 20
performance:
  alpha_total: 0.025
  criteria:
    - {{metric: auroc, test: non_inferiority, vs: [previous], margin: 0.02}}
"""


def rules_of(text, method=METHOD):
    plan = parse_plan(text if isinstance(text, bytes) else text.encode(), "plan.yaml")
    return Rules.of(read_under(method, plan))


def rules_with(*criteria, top=None, data=None, method=METHOD, **performance):
    """Under `method=3`, a test has no floor or cap unless it asks, and so is the textbook's."""
    plan = yaml.safe_load(MINIMAL) | (top or {})
    plan["data_management"] |= data or {}
    plan["performance"] |= {"criteria": list(criteria) or [NON_INFERIOR], **performance}
    return rules_of(yaml.safe_dump(plan), method)
