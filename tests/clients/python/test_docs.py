import re

import pytest

from harness.server import ROOT

SOURCES = {
    "python": "python/connect.py",
    "ts": "node/connect.ts",
    "go": "go/connect.go",
    "java": "java/src/main/java/sluice/Connect.java",
    "cpp": "cpp/connect.h",
}


@pytest.mark.parametrize("language", SOURCES)
def test_the_documented_snippet_is_the_one_that_the_tests_use(language):
    page = (ROOT / "docs/clients.md").read_text()
    [snippet] = re.findall(f"```{language}\n(.*?)```", page, re.DOTALL)
    assert (ROOT / "tests/clients" / SOURCES[language]).read_text().endswith(snippet)


def test_the_documented_spark_session_is_the_one_that_the_tests_use():
    source = (ROOT / "tests/connectors/spark_session.py").read_text()
    assert source in (ROOT / "docs/connectors.md").read_text()
