"""The page in a real Chromium."""

import re
from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

import jmstan as jm
from tests.kinds import KINDS
from tests.models import QUICK
from tests.serve.servers import BILI, CHROMIUM, SETTINGS, SUBJECT, VISITS, YEARS, launch, paste, serving

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on the PATH, or JMSTAN_CHROMIUM set to it")
expect.set_options(timeout=60_000)
BRIEF = QUICK | {"chains": 1, "cores": 1}


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield launch(playwright)


@pytest.fixture
def opened(browser):
    """Opens a fit's page. Whatever a test does, there may be no script error, and no URL but the server's few."""
    faults, urls = [], set()
    with ExitStack() as stack:

        def open_page(fit, width=1200, **options):
            home = f"http://127.0.0.1:{stack.enter_context(serving(fit, **options))}/"
            page = stack.enter_context(browser.new_page(viewport={"width": width, "height": 800}))
            page.on("pageerror", lambda error: faults.append(error))
            page.on("console", lambda message: faults.append(message.text))
            page.on("request", lambda request: urls.add(request.url.removeprefix(home)))
            page.goto(home)
            return page

        yield open_page
    assert not faults
    assert urls <= {"", "static/page.css", "static/page.js", "page/result", "page/course", "page/visit"}


def calculate(page):
    page.click("#calculate")
    expect(page.locator("#next")).to_be_visible()


def percents(table):
    return [f"{100 * risk:.0f}%" for risk in table.risk]


def enter_pbc(page):
    page.locator("[data-name=trt]").select_option("1")
    page.locator("[data-name=age]").fill("52")
    paste(
        page,
        [(str(year).replace(".", ","), str(bili).replace(".", ",")) for year, bili in zip(YEARS, BILI, strict=True)],
    )


def test_the_robust_model_from_entry_to_print(opened, robust_fit, pbc):
    evaluation = robust_fit.evaluate(*pbc, landmark=5, horizon=5, comparator=False, draws=16)
    page = opened(robust_fit, settings=SETTINGS, evaluation=evaluation)
    expect(page.locator("header")).to_contain_text(re.compile("research tool.*312 patients.*No liver transplant", re.S))
    expect(page.locator("#visits thead")).to_contain_text(re.compile(r"Bilirubin \(mg/dl\).*to 42", re.S))
    enter_pbc(page)
    calculate(page)

    history = robust_fit.predict(VISITS, SUBJECT, landmark=YEARS, horizon=5)
    now = history.iloc[-1]
    expect(page.locator(".figure")).to_have_text(percents(history)[-1])
    expect(page.locator(".interval")).to_have_text(f"{100 * now.lower:.0f} to {100 * now.upper:.0f}")
    assert (page.locator(".has").count(), page.locator(".people path").count()) == (round(100 * now.risk), 100)
    assert page.locator("circle.outlier").count() == 1
    expect(page.get_by_label("Visit 4: Bilirubin")).to_have_accessible_description(re.compile("outlier"))
    least, most = map(int, re.search(r"Between (\d+)% and (\d+)%", page.inner_text("#evaluation")).groups())
    assert least - 2 <= 100 * (evaluation.predictions.risk < now.risk).mean() <= most + 2
    expect(page.locator("#evaluation")).to_contain_text(f"AUC {evaluation.accuracy().auc:.2f}")

    rows = [
        re.match(r"([\d.]+).*?(\d+%)", text, re.S).groups() for text in page.locator("#next tr").all_inner_texts()[1:]
    ]
    assert len(rows) == 3
    for value, shown in rows:
        visits = pd.concat([VISITS, pd.DataFrame({"id": [1], "year": 6, "bili": float(value)})])
        assert percents(robust_fit.predict(visits, SUBJECT, landmark=6, horizon=5)) == [shown]

    assert len(re.findall(rb"/Type\s*/Page\b", page.pdf(format="Letter"))) == 1
    page.emulate_media(media="print")
    expect(page.locator("form")).to_be_hidden()
    printed = page.inner_text("body")
    assert all(text in printed for text in ("D-penicillamine.", "Year 2: 9.5 mg/dl", "log(bili) ~", "Calculated on 2"))
    page.emulate_media(media="screen")

    page.locator("#step").press("ArrowLeft")
    expect(page.locator(".said:visible")).to_contain_text(f"At year 4: death {percents(history)[-2]}")
    page.locator("#step").press("Home")
    expect(page.locator("#charts h3")).to_have_text("The outlook from year 0")
    assert page.locator("#charts circle").count() == 1
    assert page.evaluate("localStorage.length + sessionStorage.length + document.cookie.length") == 0


def test_by_keyboard_on_a_phone_no_risk_stands_beside_wrong_or_changed_entries(opened, robust_fit):
    page = opened(robust_fit, width=340)
    for text in ("1", "520", "", "0", "<b>1</b>"):
        page.keyboard.press("Tab")
        page.keyboard.type(text)
    page.keyboard.press("Enter")
    age, value = page.locator("[data-name=age]"), page.get_by_label("Visit 1: bili")
    expect(age).to_be_focused()
    expect(age).to_have_accessible_description(re.compile("far from anything"))
    expect(value).to_have_accessible_description(re.compile("Enter a number"))
    expect(value).to_have_value("<b>1</b>")
    expect(page.locator("#result")).to_be_empty()

    age.fill("52")
    value.fill("1,4")
    value.press("Enter")
    expect(page.locator("#next")).to_be_visible()
    first = robust_fit.predict(VISITS[:1].assign(bili=1.4), SUBJECT, landmark=0, horizon=5)
    expect(page.locator(".figure")).to_have_text(percents(first))
    assert page.evaluate("document.documentElement.scrollWidth") <= 340

    page.get_by_label("Remove visit 1").press("Enter")
    assert page.inner_html("#result") == ""
    paste(page, [("Name", "bili", "year"), ("x", 2, 0), ("x", 3, 1), ("x", 4, 2)])
    expect(page.locator("#pasted")).to_have_text("Pasted 3 rows. Left out: Name.")
    expect(page.get_by_label("Visit 3: bili")).to_have_value("4")

    # A change while the reply is on its way.
    held = []
    page.route("**/page/result", lambda route: held.append(route))
    with page.expect_request("**/page/result"):
        age.press("Enter")
    with page.expect_event("requestfailed"):
        age.fill("53")
    expect(page.locator("#status")).to_contain_text("The entries have changed")
    assert page.inner_html("#result") == ""


@pytest.mark.parametrize("name", ["competing causes", "curve before follow-up, NUTS"])
def test_simulated_competing_causes_and_a_curve(opened, name):
    kind = KINDS[name]
    visits, subjects = jm.simulate(kind.source, kind.truth, seed=1, **kind.plan(60, 1))
    fit, who = kind.model.fit(visits, subjects, **BRIEF), visits.id.value_counts().index[0]
    visits, subject = visits[visits.id == who][:3], subjects[subjects.id == who][["id", "x"]]
    page = opened(fit)
    page.get_by_label("x", exact=True).fill(str(subject.x.item()))
    paste(page, visits[["t", "y"]].to_numpy())
    page.fill("#horizon", "3")
    calculate(page)
    table = fit.predict(visits, subject, landmark=kind.landmark, horizon=3)
    expect(page.locator(".figure")).to_have_text(percents(table))
    expect(page.locator(".risk h2")).to_have_text(
        [f"Risk of {c} within 3 years" for c in table.get("cause", ["death"])]
    )
    expect(page.locator("#cautions")).to_contain_text("failed its own checks")
    page.locator("#step").press("Home")
    first = fit.predict(visits[:1], subject, landmark=0, horizon=3)
    assert re.findall(r"(\d+%) \(", page.locator(".said:visible").inner_text()) == percents(first)
    expect(page.locator("#charts circle")).to_have_count(1)


def test_a_simulated_renal_cohort_with_drift_by_date(opened):
    model = jm.JointModel(
        "log(gfr) ~ years + (1 | id) + drift(knots = 6)",
        "Surv(end, failure) ~ value(gfr)",
        time="years",
        dates={"origin": "transplanted", "unit": "years", "order": "dmy"},
    )
    truth = {"gfr.Intercept": 3.9, "gfr.years": -0.04, "sd(gfr.Intercept)": 0.3, "gfr.sigma": 0.15, "gfr.drift": 0.2}
    truth |= {"gfr.drift_range": 8.0, "gfr.transient_share": 0.5, "gfr.transient_range": 0.02}
    truth |= {"event.value(gfr)": -2.0, "baseline.log_rate": 4.5, "baseline.shape": 1.2}
    cohort = jm.simulate(model, truth, subjects=50, times=[0, 0.02, 0.5, 1, 2, 3, 4, 6], follow_up=8, seed=1)
    fit = model.fit(*cohort, **BRIEF | {"draws": 32, "warmup": 30})
    dates, values = pd.to_datetime(["2020-02-03", "2020-08-05", "2021-02-01", "2022-03-04"]), [52, 47.5, 44, 36]
    page = opened(fit)
    page.get_by_label("transplanted").fill("03.02.2020")
    paste(page, zip(dates.strftime("%d/%m/%Y"), values, strict=True))
    page.fill("#horizon", "3")
    calculate(page)
    visits = pd.DataFrame({"id": 1, "years": np.asarray((dates - dates[0]).days) / 365.25, "gfr": values})
    expect(page.locator(".figure")).to_have_text(percents(fit.predict(visits, landmark="last", horizon=3)))
    expect(page.locator(".risk")).to_contain_text("within 3 years, counted from 2022-03-04")
