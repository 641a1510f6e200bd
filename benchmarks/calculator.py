"""usage: python -m benchmarks.calculator [FIT.nc ...]     docs/calculator.md has the results and the method.

Without arguments it fits the robust PBC model. A fit of your own needs one marker, measured during follow-up.
"""

import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import psutil
from playwright.sync_api import sync_playwright

import jmstan as jm
from benchmarks.cases import RESULTS, model, tables
from benchmarks.measure import show
from jmstan.serve.form import Form
from jmstan.serve.settings import Settings
from tests.serve.servers import CHROMIUM, ask, launch, paste

VISITS, PATIENTS, USERS, SECONDS = 20, 20, 20, 60
_CLICK_TO_RESULT = """() => new Promise((done) => {
    const start = performance.now(), times = [];
    const watcher = new MutationObserver(() => {
        if (document.querySelector(".figure") && !times.length) times.push(performance.now() - start);
        if (document.querySelector("#next")) done([...times, performance.now() - start]), watcher.disconnect();
    });
    watcher.observe(document.querySelector("#result"), { childList: true, subtree: true });
    document.querySelector("#calculate").click();
})"""


@contextmanager
def server(path):
    command = [sys.executable, "-m", "jmstan", "serve", str(path), "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            port = next(found[1] for line in process.stderr if (found := re.search(r"http://.*:(\d+)/", line)))
            yield int(port), psutil.Process(process.pid)
        finally:
            process.terminate()


def invented_patient(form, seed):
    """Typical covariates, and noisy values that wander about the cohort's median for half of its follow-up."""
    rng, marker, time_column = np.random.default_rng(seed), form.visit[0], form.frozen.model.time
    subject = {f.name: next(iter(f.choices), None) or f"{f.range.median:g}" for f in form.subject}
    times = np.linspace(0, form.frozen.training.follow_up / 2, VISITS)
    values = marker.range.median * np.exp(rng.normal(0, 0.05, VISITS).cumsum() + rng.normal(0, 0.15, VISITS))
    visits = [{time_column: f"{t:.2f}", marker.name: f"{y:.2f}"} for t, y in zip(times, values, strict=True)]
    return {"subject": subject, "visits": visits, "question": {"horizon": f"{form.horizon:g}"}}


def cpu(process):
    return sum(process.cpu_times()[:2])


def page_cpu(meter):
    return next(
        each["value"] for each in meter.send("Performance.getMetrics")["metrics"] if each["name"] == "TaskDuration"
    )


def one_user(port, process, patients):
    """Seconds for each patient, after one to warm up."""
    spent, waited = [], []
    for patient in patients[:1] + patients:
        before = cpu(process)
        assert ask(port, "/page/result", patient)[1]["html"]
        spent.append(cpu(process) - before)
    rows = {"server's CPU, to the result": spent[1:]}
    if CHROMIUM:
        with sync_playwright() as playwright:
            page = launch(playwright).new_page()
            meter, drawing = page.context.new_cdp_session(page), []
            meter.send("Performance.enable", {"timeDomain": "threadTicks"})
            for patient in patients:
                page.goto(f"http://127.0.0.1:{port}/")
                for name, text in patient["subject"].items():
                    page.eval_on_selector(f'[data-name="{name}"]', "(field, text) => field.value = text", text)
                paste(page, [visit.values() for visit in patient["visits"]])
                before = page_cpu(meter)
                waited.append(np.array(page.evaluate(_CLICK_TO_RESULT)) / 1000)
                drawing.append(page_cpu(meter) - before)
        rows["page's CPU, to the slider"] = drawing
        rows["wall, click to result"], rows["wall, click to slider"] = np.transpose(waited)
    return {name: {"median": np.median(x), "slowest": np.max(x)} for name, x in rows.items()}


def many_users(port, process, patients, form):
    """Each asks the page and the API about its own patient without pause, and must get what it got when alone."""

    def requests(patient):
        own = {form.frozen.model.id: 1}
        rows = {"visits": [own | visit for visit in patient["visits"]], "subjects": [own | patient["subject"]]}
        question = rows | {"landmark": "last", "horizon": form.horizon}
        return [("/page/result", patient), ("/page/course", patient), ("/api/predict", question)]

    def user(number):
        outcomes = []
        while time.monotonic() < end:
            for request, expected in zip(requests(patients[number]), alone[number], strict=True):
                start = time.monotonic()
                response, answer = ask(port, *request)
                outcomes.append((response.status != 200, answer != expected, time.monotonic() - start))
        return outcomes

    alone = [[ask(port, *request)[1] for request in requests(patient)] for patient in patients]
    end, before, memory = time.monotonic() + SECONDS, cpu(process), {}
    with ThreadPoolExecutor(USERS) as pool:
        running = [pool.submit(user, number % len(patients)) for number in range(USERS)]
        for second in range(0, SECONDS + 1, SECONDS // 3):
            time.sleep(max(end - SECONDS + second - time.monotonic(), 0))
            memory[f"MB at {second} s"] = process.memory_info().rss / 2**20
        failed, changed, waits = np.transpose([outcome for each in running for outcome in each.result()])
    counts = {"requests": len(waits), "errors": failed.sum(), "other numbers": changed.sum()}
    return counts | {"CPU s each": (cpu(process) - before) / len(waits), "median wall s": np.median(waits)} | memory


def measure(path):
    form = Form(jm.load(path).frozen, Settings())
    patients = [invented_patient(form, seed) for seed in range(PATIENTS)]
    with server(path) as (port, process):
        show(f"{path}: one user, {VISITS} visits, seconds", one_user(port, process, patients))
        show(f"{USERS} users for {SECONDS} s", {"": many_users(port, process, patients, form)})
    print(f"Load average: {psutil.getloadavg()[0]:.1f} on {psutil.cpu_count()} cores")


if __name__ == "__main__":
    if not (paths := sys.argv[1:]):
        RESULTS.mkdir(parents=True, exist_ok=True)
        paths = [RESULTS / "calculator.nc"]
        model("pbc tt slope").fit(*tables("pbc tt slope"), seed=1).save(paths[0])
    for each in paths:
        measure(each)
