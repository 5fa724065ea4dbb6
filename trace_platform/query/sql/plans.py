"""DataFusion's logical plans, as far as its Python package shows them.

Plan objects give nearly all that pushdown needs. Two facts are only in the printed plan, whose
wording may change between releases. They are read here and nowhere else, and a wording that is
not recognised makes a statement slower, never wrong.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from datafusion import Expr, SessionConfig, SessionContext

Plan = Any
PlanExpression = Any
"""DataFusion's own classes, which have no type annotations."""


def kind_of(plan: Plan) -> str:
    """Of the plan's last step, like `Filter` or `TableScan`."""
    try:
        return type(plan.to_variant()).__name__
    except Exception:  # DataFusion raises no narrower class for a step that Python cannot see.
        return "Unknown"


def is_plain_limit(plan: Plan, rows: int) -> bool:
    """Whether the last step keeps this many rows, and skips none."""
    return bool(plan.display() == f"Limit: skip=0, fetch={rows}")


def scan_count(plan: Plan, table: str, columns: Sequence[str]) -> int:
    """How many scans read just these columns, those in subqueries that Python cannot reach too."""
    line = f"TableScan: {table} projection=[{', '.join(columns)}]"
    return int(plan.display_indent().count(line))


def operands(expression: PlanExpression) -> list[PlanExpression]:
    if expression.variant_name() == "Alias":
        return [expression.to_variant().expr()]
    return list(expression.rex_call_operands())


def subqueries(expression: PlanExpression) -> Iterator[Plan]:
    match expression.variant_name():
        case "ScalarSubquery":
            # Python cannot look into one, but alone in a plan it can be had as a join.
            option = "datafusion.optimizer.enable_physical_uncorrelated_scalar_subquery"
            one_row = SessionContext(SessionConfig({option: "false"})).sql("SELECT 1")
            yield one_row.select(Expr(expression).alias("value")).optimized_logical_plan()
        case "BinaryExpr" | "Alias" | "Cast" | "ScalarFunction":
            for operand in operands(expression):
                yield from subqueries(operand)
