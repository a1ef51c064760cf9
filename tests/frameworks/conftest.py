"""These tests run in the virtualenv of `make frameworks`. No library in it may report to anyone."""

import os

os.environ |= {
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "LANGSMITH_TRACING": "false",
    "LANGSMITH_TRACING_V2": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
}
