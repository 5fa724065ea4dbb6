import re

from trace_platform.tables import TABLES
from trace_platform_tests.spans import post, span, trace_id


def test_every_file_is_open_to_all_under_a_strict_policy_and_can_be_revalidated(serve):
    client = serve(read_tokens="r" * 16)
    page = client.get("/ui/trace/abc?span=1")
    assert page.text == client.get("/").text
    for path in re.findall(r'"(/static/[^"]+)"', page.text):
        file = client.get(path)
        assert file.status_code == 200, path
        assert client.get(path, headers={"If-None-Match": file.headers["ETag"]}).status_code == 304
    policy = page.headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
    assert client.get("/static/%2e%2e/app.py").status_code == 404
    assert client.get("/v1/tables").status_code == 401


def test_the_tables_are_listed_with_their_sizes_and_dagsters_address(serve):
    client = serve(dagster_url="http://127.0.0.1:3000")
    post(client, [span(trace_id(1)), span(trace_id(2))])
    answer = client.get("/v1/tables").json()
    assert answer["dagster_url"] == "http://127.0.0.1:3000"
    assert [table["name"] for table in answer["tables"]] == [table.name for table in TABLES]
    assert answer["tables"][0]["rows"] == 2
