import re
import shlex
import shutil
import subprocess
from pathlib import Path

import typer
import yaml

from cellfrac.cli.main import app

INFRA = Path(__file__).resolve().parents[1] / "infra"
TEXT = (INFRA / "compose.yaml").read_text()
SERVICES = yaml.safe_load(TEXT)["services"]


def test_every_secret_is_required_and_made_afresh(tmp_path):
    script = shutil.copy(INFRA / "make-env.sh", tmp_path)
    subprocess.run(["sh", script], check=True)
    made = (tmp_path / ".env").read_text()
    secrets = dict(line.split("=") for line in made.splitlines())
    assert set(re.findall(r"\$\{(\w+)(..)", TEXT)) == {(name, ":?") for name in secrets}
    assert len({value for value in secrets.values() if len(value) == 40}) == len(secrets)
    assert (tmp_path / ".env").stat().st_mode & 0o077 == 0
    for service in SERVICES.values():
        for name, value in service.get("environment", {}).items():
            assert "${" in value or not re.search("PASSWORD|KEY|TOKEN|AUTH", name)

    assert subprocess.run(["sh", script], check=False, capture_output=True).returncode != 0
    assert (tmp_path / ".env").read_text() == made


def test_only_ports_that_check_a_secret_are_published_and_only_on_loopback():
    published = {name: service["ports"] for name, service in SERVICES.items() if "ports" in service}
    assert set(published) == {"prefect", "s3", "service"}
    assert all(port.startswith("127.0.0.1:") for ports in published.values() for port in ports)


def test_the_files_agree_with_the_package():
    _, name, *words = shlex.split(SERVICES["service"]["command"])
    parsed = typer.main.get_command(app).commands[name].make_context(name, words).params
    assert parsed["scheduler"] == SERVICES["worker"]["command"].split()[2]
    stages = re.findall(r"^FROM .* AS (\S+)", (INFRA / "Dockerfile").read_text(), re.MULTILINE)
    assert {service["build"]["target"] for service in SERVICES.values() if "build" in service} <= set(stages)
    kept = [line[1:] for line in (INFRA / "Dockerfile.dockerignore").read_text().splitlines() if line.startswith("!")]
    assert [name for name in kept if not (INFRA.parent / name).exists()] == []
