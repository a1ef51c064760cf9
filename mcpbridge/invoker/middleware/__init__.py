"""The middleware that ships. Each works alike for local, remote and served tools."""

from mcpbridge.invoker.middleware.approval import Approval
from mcpbridge.invoker.middleware.audit import Audit
from mcpbridge.invoker.middleware.base import ScopedMiddleware
from mcpbridge.invoker.middleware.rate_limit import RateLimit
from mcpbridge.invoker.middleware.retry import Retry
from mcpbridge.invoker.middleware.rules import Rules
from mcpbridge.invoker.middleware.size_cap import SizeCap
from mcpbridge.invoker.middleware.timeout import Timeout

__all__ = ["Approval", "Audit", "RateLimit", "Retry", "Rules", "ScopedMiddleware", "SizeCap", "Timeout"]
