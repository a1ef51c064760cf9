"""What the sample of credentials by caller names."""


def token_of(caller):
    return f"{caller.name}.stored"


async def team_of(caller):
    return f"team-of-{caller.name}"
