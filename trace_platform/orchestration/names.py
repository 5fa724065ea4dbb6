"""What Dagster calls a table."""

import hashlib
import re

import dagster as dg


def asset_key(table: str) -> dg.AssetKey:
    """`datasets/shop/sales/orders` is a key of four parts."""
    return dg.AssetKey(table.split("/"))


def op_name(table: str) -> str:
    """A name that Dagster allows for an op, and that no other table has."""
    plain = re.sub(r"\W", "_", table, flags=re.ASCII)
    return plain if plain == table else f"{plain}_{hashlib.sha256(table.encode()).hexdigest()[:6]}"
