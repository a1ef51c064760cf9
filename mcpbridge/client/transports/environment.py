"""The environment of a server that we start."""

import os
from collections.abc import Mapping

from mcpbridge.core.runtime import system

SERVING_VARIABLE = "MCPBRIDGE_SERVING"
"""Passed to every child, so that a gateway can tell when it has been started by itself."""
# Where a private certificate authority is, or that the system's are to be used. None of them holds a secret.
# A proxy's variables may hold a password, so they are passed only when the user says so.
_CERTIFICATE_VARIABLES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "GIT_SSL_CAPATH"),
    *("NODE_EXTRA_CA_CERTS", "NODE_USE_SYSTEM_CA", "NPM_CONFIG_CAFILE", "npm_config_cafile"),
    *("DENO_CERT", "DENO_TLS_CA_STORE", "REQUESTS_CA_BUNDLE", "PIP_CERT", "UV_NATIVE_TLS", "UV_SYSTEM_CERTS"),
    *("AWS_CA_BUNDLE", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH"),
)


def default_environment() -> dict[str, str]:
    """What the SDK's clients pass on, without loading the SDK. A shell's exported function is left out."""
    names = system.DESKTOP_VARIABLES
    return {name: os.environ[name] for name in names if not os.environ.get(name, "()").startswith("()")}


def child_environment(*given: Mapping[str, str]) -> dict[str, str]:
    """The few variables that a server inherits, with each of `given` over them in turn."""
    names = (SERVING_VARIABLE, *_CERTIFICATE_VARIABLES)
    inherited = {name: os.environ[name] for name in names if name in os.environ}
    return system.merge_environments(default_environment(), inherited, *given)
