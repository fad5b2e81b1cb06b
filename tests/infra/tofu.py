"""Runs OpenTofu with the AWS provider of its own conda prefix, and with no network."""

import json
import os
import shutil
import subprocess
from pathlib import Path

MODULE = Path(__file__).parents[2] / "infra" / "aws"


def literal(value):
    """`value` as OpenTofu's JSON syntax reads it, in which a string is a template."""
    return json.loads(json.dumps(value).replace("${", "$${"))


class Root:
    """A configuration in `folder` that calls infra/aws once for each of `calls`."""

    def __init__(self, folder, calls, endpoint="http://127.0.0.1:9"):
        program = shutil.which("tofu")
        assert program, "tofu is not on PATH"
        (provider,) = Path(program).resolve().parents[1].glob("plugins/*/hashicorp/aws/*/*")
        # An override needs no `init`, which would copy and hash a provider of over 1 GB.
        settings = folder / "cli.tfrc"
        settings.write_text(
            f'provider_installation {{\n  dev_overrides {{ "hashicorp/aws" = "{provider}" }}\n}}\n'
        )
        source = os.path.relpath(MODULE, folder)
        root = {
            "provider": {"aws": {"s3_use_path_style": True, "max_retries": 1}},
            "module": {name: {"source": source, **literal(call)} for name, call in calls.items()},
            "output": {name: {"value": f"${{module.{name}}}"} for name in calls},
        }
        (folder / "main.tf.json").write_text(json.dumps(root, indent=1))
        self.folder, self._provider, self._settings = folder, provider, settings
        self.environment = os.environ | {
            "TF_CLI_CONFIG_FILE": str(settings),
            "TF_CLI_ARGS": "-no-color",
            "AWS_ENDPOINT_URL": endpoint,
            # The provider puts the account's id before the host of some requests.
            "HTTP_PROXY": endpoint,
            "HTTPS_PROXY": endpoint,
            "NO_PROXY": "127.0.0.1",
        }
        self.run("get")

    def init(self):
        """Install the provider as users do, but from a folder in place of the registry."""
        version, system = self._provider.parts[-2:]
        mirror = self.folder / "mirror"
        place = mirror / "registry.opentofu.org/hashicorp/aws" / version
        place.mkdir(parents=True)
        (place / system).symlink_to(self._provider)
        self._settings.write_text(
            f'provider_installation {{\n  filesystem_mirror {{ path = "{mirror}" }}\n}}\n'
        )
        self.run("init", "-input=false")

    def run(self, *arguments, status=0):
        done = subprocess.run(
            ["tofu", *arguments],
            cwd=self.folder,
            env=self.environment,
            capture_output=True,
            text=True,
            timeout=600,
        )
        (self.folder / f"{arguments[0]}.log").write_text(done.stdout + done.stderr)
        assert done.returncode == status, done.stdout[-3000:] + done.stderr
        return done.stdout

    def apply(self):
        """Gives the outputs of each call."""
        self.run("apply", "-auto-approve", "-input=false", "-parallelism=50")
        outputs = json.loads(self.run("output", "-json"))
        return {name: output["value"] for name, output in outputs.items()}
