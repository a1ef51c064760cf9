"""Arguments for a .cmd or .bat file.

cmd.exe reads them twice before the real program does: on its own command line, and where the file says `%*`.
Between double quotes only `%`, `"` and line breaks mean anything to it, however often it reads them.
"""

import os
import re
import subprocess
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

SUFFIXES = (".bat", ".cmd")
VARIABLES = {"MCPBRIDGE_PERCENT": "%"}
"""What `command_line` needs in the environment. A command line has no escape for `%`, but a variable can hold one."""

_CREATE_NO_WINDOW = 0x08000000
_LONGEST_LINE = 8191
_PLAIN_WORD = re.compile(r"[\w#$+./:@\\-]+", re.ASCII)
_FIX = "Pass it in env, or give the program that the file runs as the command."


def command_line(interpreter: str, script: str, arguments: Sequence[str]) -> str:
    """The command line on which cmd.exe runs `script` with exactly these arguments.

    Raises:
        ValueError: An argument would not arrive as it is. The message gives its position, never its text.
    """
    name = Path(script).name
    for pattern, what in _hazards(Path(script).read_bytes()):
        for position, argument in enumerate(arguments, 1):
            if re.search(pattern, argument):
                raise ValueError(f"argument {position} has {what}, which {name} cannot pass on unchanged. {_FIX}")
    for position, argument in enumerate(arguments, 1):
        if "%" in argument and not _keeps_percent_signs(interpreter):
            raise ValueError(f"argument {position} has a %, which this system's cmd.exe would expand. {_FIX}")
    line = _joined(interpreter, script, arguments)
    if len(line) > _LONGEST_LINE:
        raise ValueError(
            f"its command line is past the {_LONGEST_LINE} characters that cmd.exe takes for {name}. "
            "Shorten the arguments, or give the program that the file runs as the command."
        )
    return line


def _hazards(source: bytes) -> list[tuple[str, str]]:
    """What no quoting carries through this file, as patterns and their names."""
    hazards = [(r"[\r\n]", "a line break"), (r"[\x00-\x08\x0a-\x1f]", "a control character")]
    # CALL reads its line once more: it expands variables again, and doubles carets.
    if re.search(rb"(?im)^(?!\s*@?(rem\b|::)).*\bcall\s.*%\*", source):
        hazards.append((r"[%^]", "a % or a ^"))
    if re.findall(rb"(?i)\b(en|dis)abledelayedexpansion", source.lower())[-1:] == [b"en"]:
        hazards.append((r"!", "a !"))
    return hazards


@cache
def _keeps_percent_signs(interpreter: str) -> bool:
    """Quotes do not protect a `%`, and some interpreters, such as Wine's, expand what `%*` gives them once more."""
    sample = "a%20b%OS%"
    with tempfile.TemporaryDirectory(prefix="mcpbridge-", ignore_cleanup_errors=True) as folder:
        script = Path(folder, "echo.cmd")
        script.write_bytes(b"@echo %*\r\n")
        echoed = subprocess.run(
            _joined(interpreter, str(script), [sample]),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            env={**os.environ, **VARIABLES},
            creationflags=_CREATE_NO_WINDOW,
        )
    return echoed.stdout.strip() == f'"{sample}"'.encode()


def _joined(interpreter: str, script: str, arguments: Sequence[str]) -> str:
    words = [_quoted(script)]
    for argument in arguments:
        # A plain word stays bare, since a batch file may compare it: `if %1==--help`.
        words.append(argument if _PLAIN_WORD.fullmatch(argument) else _quoted(argument))
    # No AutoRun commands, which may print; no `!NAME!` expansion; only the outer quotes are taken off.
    return f'"{interpreter}" /d /e:on /v:off /s /c "{" ".join(words)}"'


def _quoted(text: str) -> str:
    # The program takes backslashes before a quote in pairs. A doubled quote, unlike \", keeps cmd.exe inside quotes.
    text = re.sub(r'(\\+)(?="|\Z)', r"\1\1", text)
    text = text.replace('"', '""').replace("%", "%MCPBRIDGE_PERCENT%")
    return f'"{text}"'
