"""The JSON API, and what guards the service."""

import json
import re
import signal
import subprocess
import sys

import pandas as pd
import pytest

import jmstan as jm
from jmstan.cli import main
from jmstan.serve import limits, records
from jmstan.serve.running import exposure
from tests.models import small_pbc
from tests.serve.servers import SETTINGS, SUBJECT, VISITS, ask, serving

TABLES = {"visits": VISITS.to_dict("records"), "subjects": SUBJECT.to_dict("records")}
QUESTION = TABLES | {"landmark": 4, "horizon": 5}


@pytest.fixture(scope="module")
def port(robust_fit):
    with serving(robust_fit, hosts="risk.example.org") as port:
        yield port


def same(rows, table):
    pd.testing.assert_frame_equal(pd.DataFrame(rows), table, check_exact=True, check_dtype=False)


def test_the_rows_are_those_of_predict_and_forecast(port, robust_fit):
    visits, subjects = small_pbc(6)
    subjects.loc[2, "age"] = 900  # gets no number
    tables = {"visits": visits, "subjects": subjects}
    rows = {name: table.astype(object).where(table.notna(), None).to_dict("records") for name, table in tables.items()}
    for landmark in ([0, 1], "last", {k: k / 4 for k in subjects.id}):
        answer = ask(port, "/api/predict", rows | {"landmark": landmark, "horizon": [2, 5]})[1]
        same(answer, robust_fit.predict(visits, subjects, landmark=landmark, horizon=[2, 5]))
        assert {row["id"] for row in answer if row["risk"] is None} == {3}
    answer = ask(port, "/api/forecast", TABLES | {"landmark": 4, "times": [5, 6]})[1]
    same(answer, robust_fit.forecast(VISITS, SUBJECT, landmark=4, times=[5, 6]))
    answer = ask(port, "/api/predict", {"subjects": TABLES["subjects"], "landmark": 0, "horizon": 5})[1]
    same(answer, robust_fit.predict(None, SUBJECT, landmark=0, horizon=5))

    description = ask(port, "/openapi.json")[1]
    assert set(description["paths"]) == {"/api/predict", "/api/forecast"}
    assert set(description["components"]["schemas"]["RiskRow"]["properties"]) == {*answer[0], "cause"}


@pytest.mark.parametrize(
    ("change", "status", "words"),
    [
        ({"horizon": -1}, 422, "positive"),
        ({"horizon": []}, 422, "positive"),
        ({"horizon": float("nan")}, 422, "finite"),
        ({"horizon": "soon"}, 422, "horizon"),
        ({"workers": 2}, 422, "workers"),
        ({"visits": "visits.csv"}, 422, "visits"),
        ({"visits": {"bili": "visits.csv"}}, 422, "visits"),
        ({"visits": [{"id": 1, "year": 0, "bili": [1]}]}, 422, "visits.0.bili"),
        ({"visits": [{}]}, 422, "id"),
        ({"visits": [], "subjects": []}, 422, "subject"),
        ({"subjects": [{"id": 1, "trt": 1}]}, 422, "age"),
        ({"subjects": [{"id": k} for k in range(limits.SUBJECTS + 1)]}, 413, "101 subjects"),
        ({"visits": [{"id": 1}] * (limits.ROWS + 1)}, 413, "5000"),
        ({"visits": [{f"c{k}": 1} for k in range(limits.COLUMNS)]}, 413, "columns"),
        ({"landmark": list(range(50)), "horizon": list(range(1, 50))}, 413, "rows of results"),
    ],
)
def test_a_wrong_or_large_request_is_refused_with_its_reason(port, change, status, words):
    response, answer = ask(port, "/api/predict", QUESTION | change)
    assert response.status == status
    assert words in answer["detail"]


def test_other_hosts_types_and_sizes_are_refused(port):
    assert ask(port, "/", Host="elsewhere.example.org")[0].status == 400
    assert ask(port, "/api/predict", QUESTION, Host="elsewhere.example.org")[0].status == 400
    assert [ask(port, "/", Host=name)[0].status for name in ("risk.example.org", f"localhost:{port}")] == [200, 200]
    # Another site's page could send this type without asking first.
    assert ask(port, "/api/predict", QUESTION, **{"Content-Type": "text/plain"})[0].status == 422
    assert ask(port, "/api/predict", "{")[0].status == 422
    # On the header alone, before any of the body is sent.
    assert ask(port, "/api/predict", "", **{"Content-Length": str(limits.BODY_BYTES + 1)})[0].status == 413
    headers = ask(port, "/api/predict", QUESTION)[0].headers
    assert headers["Cache-Control"] == "no-store"
    assert "default-src 'none'" in headers["Content-Security-Policy"]


def test_the_training_patients_cannot_be_asked_for(port, robust_fit):
    assert robust_fit.cohort is not None
    known = ask(port, "/api/predict", {"subjects": [{"id": 7, "trt": 1, "age": 52}], "landmark": 0, "horizon": 5})[1]
    stranger = robust_fit.predict(None, SUBJECT.assign(id=9999), landmark=0, horizon=5)
    assert known[0]["risk"] == stranger.risk[0]
    subjects = jm.datasets.pbc()[1]
    shown = ask(port, "/")[1] + json.dumps(ask(port, "/openapi.json")[1])
    assert not any(f"{age:.6g}" in shown for age in subjects.age if age * 10 % 1)


def test_a_failure_is_logged_without_what_was_entered(port, monkeypatch, caplog):
    def fail(fit, settings, question):
        assert fit.cohort is fit.tables is fit.draws.effects is None
        raise KeyError(question.subjects[0]["id"])

    monkeypatch.setattr(records, "predict", fail)
    response, answer = ask(port, "/api/predict", QUESTION | {"subjects": [{"id": "case-4711"}]})
    assert response.status == 500
    assert "KeyError" in caplog.text
    assert "4711" not in caplog.text + answer["detail"]


def test_the_commands_store_aggregates_and_serve_in_silence(robust_fit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    robust_fit.save("fit.nc")
    for table, name in zip(small_pbc(80), ("v.csv", "s.csv"), strict=True):
        table.to_csv(name, index=False)
    line = "evaluate fit.nc --visits v.csv --subjects s.csv --landmark 1 --horizon 5 --draws 16 --aggregates"
    assert main([*line.split(), "fit.nc"]) == 2
    assert main([*line.split(), "scores.json"]) == 0
    files = set(tmp_path.iterdir())
    command = ["serve", "fit.nc", "--port", "0", "--evaluation", "scores.json", "--settings", SETTINGS]
    with subprocess.Popen(
        [sys.executable, "-m", "jmstan", *command], stderr=subprocess.STDOUT, stdout=subprocess.PIPE
    ) as server:
        try:
            port = int(re.search(rb"http://127\.0\.0\.1:(\d+)/", server.stdout.readline())[1])
            rows = ask(port, "/api/predict?name=4711", QUESTION | {"landmark": [4, 8.5]})[1]
            assert main(["serve", "fit.nc", "--port", str(port)]) == 2  # it is taken
        finally:
            server.send_signal(signal.SIGTERM)
        assert server.stdout.read().strip() == b"jmstan: Interrupted."
    assert rows[0]["risk"] == robust_fit.predict(VISITS, SUBJECT, landmark=[4, 8.5], horizon=5).risk[0]
    assert [records.NOT_VALIDATED in row["flag"] for row in rows] == [False, True]
    assert set(tmp_path.iterdir()) == files


def test_only_loopback_goes_without_a_warning(robust_fit):
    assert [bool(exposure(address)) for address in ("127.0.0.1", "::1", "0.0.0.0", "::")] == [False, False, True, True]
    assert "reverse proxy" in exposure("0.0.0.0")
    with pytest.raises(jm.InputError, match="wildcard"):
        jm.calculator(robust_fit, hosts="*")
