"""The reports, in headless Chromium."""

import os

import pytest

from devtools import stored
from devtools.browser import chromium, find_chromium
from devtools.saboteur import sabotage

HOSTILE = "<img src=x onerror=alert(1)>\"'&"


@pytest.fixture
def view(tmp_path):
    if not find_chromium() and not os.environ.get("REQUIRE_CHROMIUM"):
        pytest.skip("Chromium is not on PATH")
    with chromium() as browser:

        def view(path="report.html"):
            page, requests, complaints = browser.new_page(viewport={"width": 420, "height": 800}), [], []
            page.on("request", lambda request: requests.append(request.url))
            page.on("console", lambda message: complaints.append(message.text))
            page.goto(url := (tmp_path / path).as_uri())
            assert (requests, complaints, page.locator("img:not(figure img), script").count()) == ([url], [], 0)
            assert page.evaluate("document.documentElement.scrollWidth") <= 420
            return page

        yield view


def section(page, title):
    return page.locator("section", has=page.locator("h2", has_text=title))


def test_a_run(cli, view, runs, flights, tmp_path):
    rows = flights[::10].rename(columns={"dest": HOSTILE}).assign(late=flights.late.map({0: "no", 1: HOSTILE}))
    rows.to_parquet(tmp_path / "rows.parquet")
    settings = ["data.train=rows.parquet", "data.label=late", "run.name=a", "trainer.params.eta=0.1", "retention=best"]
    settings += ["hooks.early_stopping.patience=9", "hooks.checkpoint.every_n_steps=1"]
    cli(*settings, *sabotage("raise", 6), code=1)
    cli("task=report", "run.name=a")
    assert "failed" in view().locator("dl").inner_text()
    cli(*settings)
    cli("task=report", "run.name=a")
    assert (tmp_path / "report.html").read_bytes() == runs.get("a/report.html")
    page, result = view(), stored.result(runs / "a")
    curve = section(page, "Learning curve")
    assert len(curve.locator("polyline").get_attribute("points").split()) == result["step"]
    assert curve.locator(".label").all_text_contents() == ["resumed", f"best: {result['best_step']}"]
    assert HOSTILE in section(page, "Feature importance").inner_text()
    assert HOSTILE in section(page, "Confusion matrix").inner_text()
    counts = [int(text) for text in section(page, "Confusion matrix").locator("td").all_text_contents()]
    assert f"On {sum(counts)} of {sum(counts)} held-out rows" in section(page, "Confusion matrix").inner_text()
    assert "keep_best" in section(page, "Kept checkpoints").inner_text()
    assert "trainer.params.eta\t0.1" in section(page, "Settings").inner_text()


def test_a_sweep_and_a_model(cli, view, runs, few_flights):
    sweep = ["data.label=temp", "trainer.rounds=5", "-m", "trainer.params.eta=0.1,0.5,0.01"]
    done = cli(*few_flights, *sweep, "publishing=registry", "model.name=m", "task.format=json")
    assert section(view(f"runs/{done.json[0]['name']}/report.html"), "Residuals").locator("rect").count() == 31
    cli("task=report")
    page = view()
    assert page.locator("td:last-child").all_text_contents() == ["0.5", "0.1", "0.01"]
    assert page.locator("polyline").count() == 3
    cli("task=rollback", "model.name=m")
    cli("task=report", "model.name=m")
    page = view()
    assert (page.locator("circle.promoted").count(), page.locator("circle.rejected").count()) == (2, 1)
    assert "rolled back" in section(page, "History").inner_text()
    assert "must be at most 0" in section(page, "Versions").inner_text()
    listing = cli("task=status").out
    assert "Runs in" in listing
    assert "Models: 1" in listing


def test_a_few_sample_grids_from_the_first_to_the_last(cli, view, runs, few_flights, tmp_path):
    from PIL import Image

    (tmp_path / "out/samples").mkdir(parents=True)
    for name, width in {**{f"epoch-{n}": n for n in range(1, 12)}, "private": 99}.items():
        Image.new("L", (width, 4)).save(tmp_path / f"out/samples/{name}.png")
    cli(*few_flights, "trainer.rounds=1", "run.name=a", "run.output_dir=out")
    samples = section(view("runs/a/report.html"), "Samples")
    assert samples.locator("img").evaluate_all("all => all.map(each => each.naturalWidth)") == [1, 3, 5, 7, 9, 11]
    assert samples.locator("figcaption").last.inner_text() == "Epoch 11"


def test_a_threshold_and_test_metrics(cli, view, runs, flights, tmp_path):
    rows = flights.assign(late=flights.late.map({0: "!", 1: HOSTILE}))
    rows[::10].to_parquet(tmp_path / "rows.parquet")
    rows[1::40].to_parquet(tmp_path / "test.parquet")
    settings = ["data.train=rows.parquet", "data.test=test.parquet", "data.label=late", "model.threshold=0.25"]
    cli(*settings, "run.name=a", "trainer.rounds=3", "publishing=registry", "model.name=m")
    page = view("runs/a/report.html")
    curves = section(page, "Finding class")
    assert curves.locator("h2").inner_text() == f"Finding class {HOSTILE}"
    assert curves.locator(".label").all_text_contents() == ["threshold 0.25"] * 3
    _, wrong, missed, hit = map(int, section(page, "Confusion matrix").locator("td").all_text_contents())
    assert f"precision is {hit / (hit + wrong):.3f} and the recall is {hit / (hit + missed):.3f}" in curves.inner_text()
    assert page.locator("dl.tested dt").count() == 8
    cli("task=report", "model.name=m")
    page = view()
    assert page.locator("svg").count() == 2
    assert section(page, "On the test rows").locator("td").count() == 9
