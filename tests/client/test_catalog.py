import asyncio


def test_a_change_that_comes_just_as_a_refresh_ends_is_not_lost(connect):
    tools = connect()
    tools.warm_up()
    catalog, session, listings = tools.catalog, tools.connection.live, []
    load = catalog._load

    async def counted(session, kind):
        await load(session, kind)
        listings.append(kind)
        if len(listings) == 1:  # runs after the task has finished, and before its callbacks
            asyncio.get_running_loop().call_soon(catalog.list_changed, session, kind)

    async def change():
        catalog.list_changed(session, "tools")
        for _ in range(2):
            await catalog.refreshed(session, "tools")

    catalog._load = counted
    asyncio.run_coroutine_threadsafe(change(), tools.connection.loop).result(10)
    assert listings == ["tools", "tools"]
