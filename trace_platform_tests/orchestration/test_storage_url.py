from urllib.parse import quote

import pytest
import sqlalchemy

from trace_platform.orchestration.storage import storage_url
from trace_platform.postgres import urls
from trace_platform.settings import load_settings

FORMS = [
    "postgresql://{user}@/?host={folder}&dbname=postgres",
    "postgres://{user}:p%40s%2Fs%20+,@{gone}:1,{folder}:5432/postgres?target_session_attrs=primary",
    "postgresql://{user}@{gone},{folder}/postgres",
    "postgresql:///postgres?host={gone},{folder}&port=5432&user={user}&options=-c%20jit%3Doff",
]


@pytest.mark.parametrize("form", FORMS)
def test_dagster_reaches_its_database_by_any_url_that_libpq_takes(
    form, postgres_url, configure, tmp_path
):
    def database():
        engine = sqlalchemy.create_engine(
            storage_url(load_settings()), poolclass=sqlalchemy.NullPool
        )
        with engine.connect() as connection:
            return connection.exec_driver_sql("SELECT current_database()").scalar()

    cluster = urls.parse(postgres_url)
    folder, gone = (quote(str(path), safe="") for path in (cluster["host"], tmp_path))
    url = form.format(user=cluster["user"], folder=folder, gone=gone)
    configure(postgres_url=url, postgres_schema="urls")
    assert database() == "urls_dagster"
    configure(dagster_postgres_url=url)
    assert database() == "postgres"


def test_a_rebuilt_url_keeps_its_password_and_hosts():
    parameters = urls.parse("postgresql://me:p%40s%2Fs%20+,@[::1]:1,db:2/a%20b?sslmode=require")
    assert urls.parse(urls.build(parameters)) == parameters
    assert sqlalchemy.make_url(urls.build(parameters)).password == "p@s/s +,"
