"""The page in headless Chromium, on an existing cluster whose dashboard has a prefix."""

import logging
import os
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from distributed import Client
from sklearn.naive_bayes import GaussianNB

from bvdask import stats
from bvdask.dashboard import publisher
from tests.report.cubes import HOSTILE_NAMES
from tests.report.test_browser import browser  # noqa: F401  (a fixture)
from tests.support import make_noisy_table, study, wait_until

MARKUP_NAME = HOSTILE_NAMES[0]


class BlockingClassifier(GaussianNB):
    def __init__(self, release_path=None):
        super().__init__()
        self.release_path = release_path

    def fit(self, X, y, sample_weight=None):
        while not os.path.exists(self.release_path):
            time.sleep(0.05)
        return super().fit(X, y)


class FailingClassifier(GaussianNB):
    def fit(self, X, y, sample_weight=None):
        raise ValueError("<b>rejected</b> by Server=db;Password=hunter2222")


@pytest.fixture
def prefixed_client(monkeypatch):
    monkeypatch.setattr(publisher, "CPU_SHARE", 1)
    loopback = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    workers = {"n_workers": 1, "threads_per_worker": 3, "processes": False, "memory_limit": "8GB"}
    options = {"scheduler_kwargs": {"http_prefix": "/a.b"}, "silence_logs": logging.ERROR}
    with Client(**loopback, **workers, **options) as client:
        yield client


def list_listening_addresses():
    connections = psutil.Process().net_connections()
    return {each.laddr for each in connections if each.status == psutil.CONN_LISTEN}


def test_the_page_follows_studies_at_once_and_in_turn(prefixed_client, browser, capsys, tmp_path):  # noqa: F811
    from playwright.sync_api import expect

    expect.set_options(timeout=30_000)
    X, y = make_noisy_table()
    addresses, page, errors = list_listening_addresses(), browser.new_page(), []
    page.on("dialog", errors.append)
    page.on("pageerror", errors.append)
    algorithms = {MARKUP_NAME: GaussianNB(), "failing": FailingClassifier()}
    options = {"sizes": [32, 64], "progress": True}
    cube = study(algorithms, X, y, **options)
    url = re.search(r"Progress and curves: (\S+)", capsys.readouterr().err)[1]
    assert re.fullmatch(r"http://127\.0\.0\.1:\d+/a\.b/bvdask", url)

    page.goto(url.replace("bvdask", "system"), wait_until="domcontentloaded")
    page.locator(".navbar").get_by_role("link", name="bvdask").click()
    expect(page.locator("#state")).to_have_text("Finished")
    assert page.url == url
    expect(page.locator("#totals")).to_contain_text("4 of 8")
    assert page.locator("tbody th").all_text_contents() == [MARKUP_NAME, "failing"]
    assert page.locator("tbody td").all_text_contents() == ["2/2", "2/2", "0/2 ✕", "0/2 ✕"]
    assert page.locator(".legend li").all_text_contents() == [f"{MARKUP_NAME}2 runs"]
    (reason,) = page.locator("#problems pre").all_text_contents()
    assert reason == "ValueError: <b>rejected</b> by Server=db;Password=***"
    assert page.locator("body script, img, pre b").count() == 0
    expected = stats.decompose(cube).sel(algorithm=MARKUP_NAME)
    for term in ("error", "bias", "variance"):
        chart = page.get_by_label(f"{term} against training size")
        tooltips = " ".join(chart.locator("circle title").all_text_contents())
        shown = [float(text) / 100 for text in re.findall(r"([\d.]+)% \(2 runs\)", tooltips)]
        assert shown == pytest.approx(expected[term].values, rel=0.006)  # Three digits.

    with ThreadPoolExecutor() as pool:
        try:
            futures = []
            for name in ("first", "second"):
                algorithms = {name: BlockingClassifier(str(tmp_path / "released"))}
                futures.append(pool.submit(study, algorithms, X, y, sizes=[32], runs=1))
                expect(page.locator("#running")).to_contain_text(name)
            expect(page.locator("#state")).to_have_text("Fitting")
            assert page.locator("tbody td").all_text_contents() == ["0/1"]
            page.get_by_label("Study").select_option(index=1)
            expect(page.locator("#running")).to_contain_text("first")
            assert list_listening_addresses() == addresses
        finally:
            (tmp_path / "released").touch()
        expect(page.locator("tbody td")).to_have_text("1/1")
        expect(page.locator(".legend li")).to_have_text("first1 run")
        for future in futures:
            future.result()
    page.get_by_label("Filter algorithms").fill("no such name")
    expect(page.locator("tbody")).to_have_count(0)

    assert prefixed_client.submit(abs, -1).result() == 1
    wait_until(lambda: "bvdask-dashboard" not in [each.name for each in threading.enumerate()])
    assert errors == []
