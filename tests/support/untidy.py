"""Tables, series and arrays as people have them. Each call of a maker gives a new, equal one."""

import datetime as dt
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa

BIG = 2**53 + 1  # a float can't hold it
PARIS = dt.datetime(2024, 3, 31, 3, 30, tzinfo=ZoneInfo("Europe/Paris"))
COLUMNS = {
    "id": [BIG, None],
    "review text": ['say "hi",\r\nthen é', None],
    "when": [PARIS, None],
    "day": [dt.date(2024, 2, 29), None],
    "ok": [True, None],
    "price ($)": [Decimal("1.10"), None],
    "tags": [["a", "b"], None],
    "meta": [{"n": 1}, None],
    "score": [0.1, float("nan")],
}


def pandas_table():
    types = {"id": "Int64", "review text": "string", "ok": "boolean", "score": "float32"}
    return pd.DataFrame(
        {name: pd.Series(cells, dtype=types.get(name)) for name, cells in COLUMNS.items()}
    )


def polars_table():
    return pl.DataFrame(COLUMNS, schema_overrides={"score": pl.Float32})


def arrow_table():
    return pa.table({**COLUMNS, "score": pa.array(COLUMNS["score"], pa.float32())})


TABLES = [pandas_table, polars_table, arrow_table]


def sales():
    return pd.DataFrame({"shop": ["a", "a", "b"], "year": [1, 2, 1], "sum": [1.5, 2.5, 3.5]})


MAKERS = {
    **{make.__name__: make for make in TABLES},
    "arrow-backed": lambda: arrow_table()[:1].select(["id", "when", "day"]).to_pandas(types_mapper=pd.ArrowDtype),
    "repeated names": lambda: pd.DataFrame([[1, "x", 2.5]], columns=["a", "a", 0]),
    "repeated index": lambda: pd.DataFrame({"a": [1, 2]}, index=["x", "x"]),
    "multi-level": lambda: sales().groupby(["shop", "year"]).agg({"sum": ["min", "max"]}),
    "pivot": lambda: sales().pivot(index="shop", columns="year", values="sum"),
    "categories": lambda: pd.DataFrame({"n": pd.Categorical([3, None], [3, 1], ordered=True), "bin": pd.cut([1, 9], 2), "s": pd.Categorical(["x", "y"])}),
    "mixed cells": lambda: pd.DataFrame({"a": [1, "1", None, np.nan, pd.NA, pd.NaT, 10**30, (1, 2), {"k": {1}}, np.arange(2), b"\xff"]}),
    "time series": lambda: pd.DataFrame({"gap": pd.to_timedelta([1, None], "s"), "month": pd.period_range("2024-01", periods=2, freq="M"), "s": pd.to_datetime([0, None], unit="s").as_unit("s")}, index=pd.date_range("2024-03-31", periods=2, tz="Europe/Paris", unit="ns")),
    "zero by zero": lambda: pd.DataFrame({"a": [0.0, 1.0]}) / 0.0,
    "no rows": lambda: sales()[:0],
    "no columns": lambda: sales()[[]],
    "nothing": pd.DataFrame,
    "value counts": lambda: sales().shop.value_counts(),
    "a row": lambda: sales().iloc[0],
    "index": lambda: sales().columns,
    "polars enum": lambda: pl.DataFrame({"e": pl.Series(["x"], dtype=pl.Enum(["y", "x"])), "c": pl.Series(["q"], dtype=pl.Categorical)}),
    "polars series": lambda: pl.Series("t", [1, None], dtype=pl.Datetime("ns", "UTC")),
    "polars empty": lambda: polars_table().clear(),
    "arrow batch": lambda: arrow_table().to_batches()[0],
    "arrow array": lambda: pa.array(["x", None]).dictionary_encode(),
    "arrow seconds": lambda: pa.table({"t": pa.array([1], pa.timestamp("s"))}),
    "arrow repeated names": lambda: pa.table([[1], [2]], names=["a", "a"]),
    "matrix": lambda: np.arange(6, dtype="float32").reshape(2, 3).T,
    "records": lambda: np.array([(1, "x")], dtype=[("n", "i4"), ("s", "U3")]),
    "objects": lambda: np.array([[1, "x"], [None, 2.5]], dtype=object),
    "times": lambda: np.array(["2024-01-01T00:00:00.000000001", "NaT"], dtype="M8[ns]"),
    "several": lambda: {"split": (sales(), np.zeros(0)), ("a", 1): np.float32(0.5), "at": pd.Timestamp(PARIS)},
}  # fmt: skip
