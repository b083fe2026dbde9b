import subprocess

from tests.faults.rig import SEED, failures, sized
from tests.support.receiver import receiving
from tests.support.server import PROGRAMS, environment, serving, table

QUICK_ON = "postgres"

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"

# Most calls name things that exist, so that they get past the lookup.
CONFIG = """
hooks = "hooks.py"
[dictionaries.names]
values = ["houses", "sales"]
[parameters]
"path.name" = { dictionary = "names", probability = 0.8 }
"path.ref" = { dictionary = "names", probability = 0.8 }
"""
HOOKS = """
import schemathesis
schemathesis.serializer.alias("application/x-ndjson", "text/plain")


@schemathesis.hook
def before_call(context, case, kwargs):
    # Whatever was generated, the service is given no other address than the test's own receiver.
    if case.path == "/v1/webhooks" and case.method.upper() == "POST":
        case.body = {**case.body, "url": "RECEIVER"} if isinstance(case.body, dict) else None
    if case.path.startswith("/v1/webhooks/") and isinstance(case.path_parameters.get("id"), int):
        case.path_parameters["id"] = case.path_parameters["id"] % 3 + 1
"""


def test_no_request_made_from_the_openapi_document_gets_a_500_a_hang_or_an_undocumented_reply(database, tmp_path):
    sqft = [900 + 70 * row for row in range(40)]
    rows = table(sqft=sqft, region=["north", "south"] * 20, price=[200 * each + each % 900 for each in sqft])
    (tmp_path / "schemathesis.toml").write_text(CONFIG)
    with receiving() as receiver, serving(database) as server:
        (tmp_path / "hooks.py").write_text(HOOKS.replace("RECEIVER", receiver.url))
        api = server.api
        api.post("/v1/webhooks", json={"url": receiver.url})
        api.fit(api.upload(rows, "houses"), "price ~ sqft + region", "houses")
        api.fit(api.upload(rows, "sales"), "region ~ sqft", "sales", positive="north")
        api.settle("houses", [rows[0] | {"id": "order-17"}], [180_000])
        command = [PROGRAMS / "schemathesis", "run", f"{server.url}/openapi.json", f"--checks={CHECKS}", "--no-color"]
        command += [f"--seed={SEED}", "--request-timeout=60", "--max-redirects=0", "--suppress-health-check=all"]
        command += ["--generation-database=none", f"--max-examples={sized(3, 50)}"]
        command += [f"--phases={sized('examples,fuzzing', 'examples,coverage,fuzzing')}"]
        # Deleting comes last, or the other calls would find nothing.
        for methods in sized(["--exclude-method=DELETE"], ["--exclude-method=DELETE", "--include-method=DELETE"]):
            run = subprocess.run(
                [*command, methods],
                cwd=tmp_path,
                env=environment() | {"NO_PROXY": "127.0.0.1"},
                capture_output=True,
                text=True,
                timeout=1800,
            )
            print(run.stdout[-600:] if run.returncode == 0 else run.stdout)
            assert run.returncode == 0, run.stderr + server.log().partition("ERROR")[2][:5000]
        assert {each["url"] for each in api.read_all("webhooks")} <= {receiver.url}
        assert receiver.calls and not failures(server)
