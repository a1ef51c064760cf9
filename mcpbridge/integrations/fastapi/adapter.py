"""FastAPI's row in the table of adapters. Its `Depends` is easily imported in place of FastMCP's."""

from mcpbridge.core.adapters import Adapter, derives_from


class FastAPIAdapter(Adapter):
    def injection_fix(self, cls: type) -> str | None:
        if not derives_from(cls, "fastapi", "Depends"):
            return None
        return (
            'Write `Annotated[T, mcpbridge.FromState("key")]`, and give the value in the server\'s state or lifespan. '
            "For the user, take a mcpbridge.Context and read its `caller`."
        )


ADAPTER = FastAPIAdapter()
