"""Reaching a server that has a connection for each caller, and finding who cannot."""

from mcpbridge.config.models import Config
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.secrets.personal import read_callers_file
from mcpbridge.core.text import shorten
from mcpbridge.doctor.reports import Report
from mcpbridge.gateway.routing.known_callers import lacking, serve_one_user, token_holders
from mcpbridge.gateway.routing.upstream import Upstream


def choose_caller(report: Report, server: Upstream, config: Config, name: str | None) -> bool:
    """Make `server` one caller's. False if there is nobody to reach it as."""
    try:
        holders = token_holders(config)
        report.caller = serve_one_user([server], config, name, only_lists=True).get(server.name)
    except ConfigError:
        report.warn("caller", "It is not examined, since it is reached as each caller, and auth is wrong.")
        return False
    taken = server.taken_from_callers
    if taken and report.caller is None:
        if config.auth is None:
            report.fail("caller", "It takes values from each caller, and the config has no auth to say who calls.")
        else:
            report.warn("caller", "It is not examined, since it is reached as each caller. Name one with --as NAME.")
        return False
    for holder in holders if any(lacking(each, taken) for each in holders) else ():
        try:
            if holder.env_file is not None:
                read_callers_file(holder.env_file)
        except FileNotFoundError:
            report.warn("caller", f"The envFile of {holder.name}, {holder.env_file}, does not exist.")
        except ConfigError as error:
            report.warn("caller", f"{holder.env_file} is of no use to {holder.name}, since {error}")
    for variable in taken:
        without = dict.fromkeys(str(each.name) for each in holders if lacking(each, [variable]))
        if without:
            who = shorten(", ".join(without), 300)
            report.warn("caller", f"No {variable} for: {who}. To let them use it, set that in their envFile.")
    return True
