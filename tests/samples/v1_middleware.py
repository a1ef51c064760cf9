"""What the sample of a config's `use` names."""

from dataclasses import replace


async def with_argument(call, call_next, name, value):
    return await call_next(replace(call, arguments={**call.arguments, name: value}))
