import sys

from benchmarks import dashboard


def test_dashboard_counts_every_cell_of_the_viewed_study(monkeypatch):
    tables = []
    monkeypatch.setattr(sys, "argv", ["dashboard", "--toy"])
    monkeypatch.setattr(dashboard, "publish_tables", lambda *parts, toy: tables.append(parts[-1]))
    dashboard.main()
    ((row,),) = tables
    # Three algorithms at two sizes, in two runs.
    assert (row["Points"], row["Cells"]) == (6, 12)
    assert row["Client CPU ms"] > 0
