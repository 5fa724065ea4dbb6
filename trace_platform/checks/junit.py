"""The gate's outcomes as JUnit XML, which CI systems show as tests."""

import re
from collections import Counter
from collections.abc import Sequence
from xml.etree import ElementTree

from trace_platform.checks.results import MOST_OFFENCES_SHOWN, CheckResult

_ELEMENTS = {"failed": "failure", "error": "error"} | dict.fromkeys(
    ("skipped", "waived", "warning"), "skipped"
)
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def junit_xml(outcomes: Sequence[CheckResult]) -> bytes:
    """JUnit has no warnings, so a failure that does not block is a skipped test."""
    counts = Counter(_ELEMENTS.get(outcome.status) for outcome in outcomes)
    totals = {
        "name": "deployment_gate",
        "tests": str(len(outcomes)),
        "failures": str(counts["failure"]),
        "errors": str(counts["error"]),
        "skipped": str(counts["skipped"]),
        "time": f"{sum(outcome.seconds for outcome in outcomes):.3f}",
    }
    root = ElementTree.Element("testsuites", totals)
    suite = ElementTree.SubElement(root, "testsuite", totals)
    for outcome in outcomes:
        check, detail = outcome.check, _legal(outcome.detail)
        names = {"classname": check.asset, "name": check.name, "time": f"{outcome.seconds:.3f}"}
        case = ElementTree.SubElement(suite, "testcase", names)
        if tag := _ELEMENTS.get(outcome.status):
            violations = map(str, outcome.verdict.violations[:MOST_OFFENCES_SHOWN])
            ElementTree.SubElement(case, tag, message=detail).text = _legal("\n".join(violations))
        figures = (f"{name}: {value}" for name, value in outcome.verdict.figures.items())
        ElementTree.SubElement(case, "system-out").text = "\n".join([detail, *figures])
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
    return document


def _legal(text: str) -> str:
    return _NOT_IN_XML.sub("\ufffd", text)
