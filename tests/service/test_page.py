import shutil

import numpy as np
import pandas as pd
import pytest

from cellfrac.api.deconvolve import deconvolve

playwright = pytest.importorskip("playwright.sync_api")
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")

TOKEN = "a-token-for-the-tests"
DROP = """([name, text]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([text], name));
  document.getElementById("drop").dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


@pytest.fixture(scope="module")
def browser():
    playwright.expect.set_options(timeout=120_000)
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"])
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    page, faults = browser.new_page(), []
    page.set_default_timeout(120_000)
    page.on("pageerror", faults.append)
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    yield page
    page.close()
    assert not faults


def test_a_dropped_table_gives_fractions_a_report_and_downloads(page, serve, store, table):
    table = table.rename(columns={"sample1": "<img src=x>"})
    expected = deconvolve(table, reference="made-up", store=store).fractions
    page.goto(str(serve().base_url))
    page.get_by_label("Reference or model").select_option("made-up")
    page.evaluate(DROP, ["cohort.csv", table.to_csv()])
    page.get_by_role("button", name="Find the fractions").click()

    rows = page.locator("#fractions tbody tr")
    playwright.expect(rows.locator("th")).to_have_text(list(table.columns))
    assert rows.first.locator(".share").all_inner_texts() == [f"{share:.1%}" for share in expected.iloc[0]]
    playwright.expect(page.frame_locator("#report").locator("img").first).to_be_visible()
    report = page.frame_locator("#report")
    report.get_by_role("link", name="Methods").click()
    playwright.expect(report.get_by_role("heading", name="Methods")).to_be_in_viewport()
    with page.expect_download() as download:
        page.get_by_role("button", name="Download the fractions").click()
    np.testing.assert_allclose(pd.read_csv(download.value.path(), sep="\t", index_col=0), expected, atol=1e-4)

    page.reload()
    playwright.expect(rows).to_have_count(3)


def test_the_page_asks_for_the_token_shows_errors_and_cancels_a_job(page, serve, table):
    page.goto(str(serve(token=TOKEN, immediate_bytes=100).base_url))
    error = page.get_by_role("alert")
    page.get_by_label("token").fill("a guess")
    page.keyboard.press("Enter")
    playwright.expect(error).to_have_text("That token is not right.")
    page.get_by_label("token").fill(TOKEN)
    page.keyboard.press("Enter")

    page.evaluate(DROP, ["empty.csv", ""])
    page.get_by_role("button", name="Find the fractions").click()
    playwright.expect(error).to_have_text("empty.csv is empty.")

    page.evaluate(DROP, ["cohort.csv", table.to_csv()])
    page.get_by_role("button", name="Find the fractions").click()
    playwright.expect(page.get_by_role("status")).to_have_text("In the queue")
    page.get_by_role("button", name="Cancel").click()
    playwright.expect(error).to_have_text("The job was cancelled.")
