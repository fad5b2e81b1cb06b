"""The places where tasks run."""

from __future__ import annotations

from ..options import Options
from .base import Backend

__all__ = ["Backend", "open_backend"]


def open_backend(options: Options) -> Backend:
    """Only the backend that is chosen is imported."""
    config = None
    if options.config is not None or options.backend not in (None, "localhost"):
        from .configured import remote_config

        config = remote_config(options)
    if config is None:
        from .localhost import Localhost

        return Localhost(options)
    if config["lithops"]["backend"] == "aws_lambda":
        from .aws_lambda import AwsLambda

        return AwsLambda(options, config)
    if config["lithops"]["backend"] == "aws_batch":
        from .aws_batch import AwsBatch

        return AwsBatch(options, config)
    from .k8s import Kubernetes

    return Kubernetes(options, config)
