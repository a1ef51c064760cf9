"""A config as a bundle holds it: without secrets, and without this machine's paths."""

import os
import re
from pathlib import Path
from typing import Any

from mcpbridge.config.edits.secrets import REFERENCE, Extraction, references_in, secrets_in, unused_name, variable_name
from mcpbridge.config.middleware import MiddlewareEntry
from mcpbridge.config.models import SourceEntry
from mcpbridge.config.targets import parse_target
from mcpbridge.core.content import Json
from mcpbridge.core.errors import ConfigError
from mcpbridge.core.secrets.credentials import names_a_credential, read_env_file
from mcpbridge.core.secrets.settings import literal_names, map_leaves
from mcpbridge.desktop.bundles.contents import Contents
from mcpbridge.desktop.bundles.python_code import PythonCode
from mcpbridge.desktop.config_file import ConfigFile, as_written, entry_data, without_secrets
from mcpbridge.desktop.from_client import CLIENTS_FOLDER
from mcpbridge.desktop.launch import variables_of
from mcpbridge.desktop.paths import absolute, is_relative_path

PYTHON_VARIABLE = "MCPBRIDGE_BUNDLE_PYTHON"
LIBRARY_VARIABLE = "MCPBRIDGE_BUNDLE_LIBRARY"
"""The bundle's entry point sets these two: its interpreter, and the folder that has mcpbridge."""
_OF_REPLICAS = ("redis", "lost_after")
_APP = "${workspaceFolder}"
_NOT_ASKED = (PYTHON_VARIABLE, LIBRARY_VARIABLE, "workspaceFolder", "userHome", "cwd")


def portable_config(file: ConfigFile, contents: Contents, code: PythonCode) -> Json:
    """The config to put in the bundle. The files and variables that it needs are added to `contents`.

    Raises:
        ConfigError: The config is broken, a file is missing, or a secret cannot be taken out.
    """
    return _Rewriting(file, contents, code).document()


class _Rewriting:
    def __init__(self, file: ConfigFile, contents: Contents, code: PythonCode) -> None:
        self._file, self._config, self._contents, self._code = file, file.read(), contents, code
        self._taken = [name for entry in self._config.enabled.values() for name, _ in variables_of(entry)]
        """The variables that have a meaning already."""

    def document(self) -> Json:
        config, notes = self._config, self._contents.notes
        notes += [f"{name} is left out: {reason}" for name, reason in config.refused.items()]
        if config.auth is not None:
            notes.append("auth is left out, since a bundle is served on stdio.")
        servers, apis = {}, {}
        for name in config.enabled:
            try:
                if name in config.apis:
                    apis[name] = self._api(name)
                else:
                    servers[name] = self._server(name)
            except ConfigError as error:
                raise ConfigError(f"Cannot pack {name}. {error}") from None
        if not config.enabled and not config.local:
            raise ConfigError(f"{config.path} has no server and no local file, so there is nothing to pack.")
        document: Json = {"mcpServers": servers, "local": [self._python_target(each) for each in config.local]}
        if apis:
            document["openapi"] = apis
        document["middleware"] = [self._middleware(each) for each in config.middleware]
        self._ask_for_references(document)
        map_leaves("", config.pipelines, self._refuse_secret)
        if config.search is not None:
            document["search"] = {"pin": config.search.pin}
            if config.search.embeddings:
                notes.append("search.embeddings is left out, since a bundle has no model. Words alone rank.")
        if config.tasks is not None:
            document["tasks"] = {key: value for key, value in config.tasks.items() if key not in _OF_REPLICAS}
            if config.tasks.get("redis") is not None:
                notes.append("tasks.redis is left out, since a bundle has no replicas. Its tasks live in its process.")
        for key in config.other_sections:
            if not key.startswith(("$", "x-")) and key != "inputs" and not config.is_clients_file:
                notes.append(f"The section {key!r} is left out.")
        return {**document, "pipelines": config.pipelines}

    def _refuse_secret(self, key: str, leaf: Any) -> None:
        self._contents.refuse_secret(f"A chain in {self._config.path}", key, str(leaf))

    def _portable(self, name: str, checked: SourceEntry) -> Json:
        """The entry with references in the place of its secrets, which the bundle asks for."""
        if checked.taken_from_callers:
            raise ConfigError("It takes values from each caller, and a bundle has one user. Write ${NAME} for them.")
        entry = entry_data(checked)
        entry.pop("envFile", None)
        entry = self._without_env_file(name, entry, read_env_file(checked.env_file))
        entry, secrets = without_secrets(name, entry, own_env_file=False, taken=self._taken)
        self._taken += secrets
        self._contents.secrets.update(secrets.values())
        for variable in secrets:
            self._contents.ask_for(variable, is_required=True, is_secret=True)
        return entry

    def _api(self, name: str) -> Json:
        checked = self._config.apis[name]
        for scheme, value in checked.credentials.items():
            if literal_names("token", value):
                raise ConfigError(f"credentials.{scheme} is a secret, and a bundle holds none. Write ${{NAME}}.")
            for variable, default in references_in(value):
                if variable not in read_env_file(checked.env_file):
                    self._contents.ask_for(variable, is_required=default is None, is_secret=True)
        entry = as_written(self._portable(name, checked))
        if Path(checked.spec).expanduser().is_absolute():
            from mcpbridge.openapi.description.api import files_referred_to  # which loads the SDK

            path = absolute(checked.spec)
            for each in (path, *files_referred_to(path)):
                self._contents.carry(each)
            entry["spec"] = self._in_bundle(path)
        return entry

    def _server(self, name: str) -> Json:
        checked = self._config.servers[name]
        entry = self._portable(name, checked)
        for variable in (*checked.env_vars, *checked.env_http_headers.values()):
            self._contents.ask_for(variable, is_required=False, is_secret=variable not in checked.env_vars)
        cwd = entry.pop("cwd", ".")
        entry = as_written(entry)
        if "command" in entry:
            entry |= self._command(name, entry, cwd)
        return entry

    def _without_env_file(self, name: str, entry: Json, values: dict[str, str]) -> Json:
        """Each of its variables is asked for, under a name that no other server's has."""
        renamed = {}
        for variable, value in values.items():
            start = "" if variable.startswith(variable_name(name)) else name
            renamed[variable] = unused_name(variable_name(f"{start} {variable}"), self._taken)
            self._taken.append(renamed[variable])
            self._contents.ask_for(renamed[variable], is_required=True, is_secret=True)
            self._contents.secrets.update(secret for _, secret in secrets_in(variable, value))

        def rename(found: re.Match[str]) -> str:
            return f"${{{renamed[found[1]]}}}" if found[1] in renamed else found[0]

        def with_new_names(_: str, leaf: Any) -> Any:
            return REFERENCE.sub(rename, leaf) if isinstance(leaf, str) else leaf

        result: Json = map_leaves("", entry, with_new_names)
        if "command" in result and renamed:
            passed_on = {old: f"${{{new}}}" for old, new in renamed.items()}
            result["env"] = {**passed_on, **result.get("env", {})}
        return result

    def _command(self, name: str, entry: Json, cwd: str) -> Json:
        """The `command`, `args`, `env` and `cwd` that run the server from the bundle."""
        written = self._file.servers.get(name, {})
        is_beside_config = not written.get("cwd") or written["cwd"].startswith(CLIENTS_FOLDER)
        folder = self._config.base if is_beside_config else absolute(cwd)
        command, arguments, env = entry["command"], list(entry.get("args", ())), dict(entry.get("env", {}))
        if Path(command).stem == "mcpbridge":
            command, arguments = "python", ["-m", "mcpbridge", *arguments]
        runs_python = re.fullmatch(r"python[\d.]*|py", Path(command).stem) is not None
        if runs_python and "-m" in arguments[:-1]:
            self._code.carry_module(arguments[arguments.index("-m") + 1], folder, asks=False)
        is_own = "${workspaceFolder}" in str(written)
        arguments = [self._word(name, each, folder, runs_python, is_own) for each in arguments]
        env = {key: self._word(name, each, folder, False, is_own) for key, each in env.items()}
        if runs_python:
            command = f"${{{PYTHON_VARIABLE}}}"
            env["PYTHONPATH"] = f"${{{LIBRARY_VARIABLE}}}"
            if "PYTHONPATH" in entry.get("env", {}):
                self._contents.notes.append(f"{name}'s PYTHONPATH is left out. It runs on the bundle's own Python.")
        elif Path(command).name == command:
            self._contents.notes.append(f"{name} needs {command} on the machine that installs the bundle.")
        else:
            command = self._word(name, command, folder, False, is_own)
        changes = {"command": command, "args": arguments, "env": env}
        if folder != self._config.base:
            is_carried = self._contents.has(folder) and folder.is_relative_to(self._config.base)
            changes["cwd"] = self._in_bundle(folder) if is_carried else self._on_this_machine(name, cwd)
        return changes

    def _word(self, name: str, word: str, folder: Path, runs_python: bool, is_own: bool) -> str:
        """One argument or value. A file that lies with the config is carried; any other is the user's own data."""
        parts = re.fullmatch(r"(?s)(--?[\w-]+=)?(.*?)((?<=\.py):\w+)?", word)
        assert parts is not None
        flag, text, suffix = parts.groups("")
        is_relative = is_relative_path(text, folder)
        if not is_relative and not Path(text).is_absolute():
            return word
        path = absolute(text, folder)
        is_beside = is_relative or (is_own and path.is_relative_to(self._config.base))
        if os.path.isfile(path) and runs_python and path.suffix == ".py":  # noqa: PTH113 - it may be long
            self._code.carry_script(path, asks=False)
        elif is_beside and path.is_file():
            self._contents.carry(path)
            if path.suffix in (".js", ".mjs", ".cjs", ".ts", ".py"):
                self._contents.notes.append(f"What {path.name} imports is in it only if --include names that.")
        elif is_beside and not self._contents.has(path):
            self._contents.notes.append(f"{name} names {text}, which is not in the bundle. --include adds it.")
        elif not is_beside and path not in (*self._contents.files.values(), *self._contents.included):
            return flag + self._on_this_machine(name, text) + suffix
        return flag + self._in_bundle(path) + suffix

    def _in_bundle(self, path: Path) -> str:
        return f"{_APP}/{self._contents.path_from_app(path)}"

    def _on_this_machine(self, name: str, text: str) -> str:
        if Path(text).is_relative_to(Path.home()):
            text = f"${{userHome}}/{Path(text).relative_to(Path.home()).as_posix()}"
        self._contents.notes.append(f"{name} names {text}, which must be on the machine that installs the bundle.")
        return text

    def _python_target(self, written: str) -> str:
        target = parse_target(written)
        if target.kind == "module":
            self._code.carry_module(target.location, self._config.base)
            return written
        path = absolute(target.location, self._config.base)
        self._code.carry_script(path)
        return self._contents.path_from_app(path) + (f":{target.name}" if target.name else "")

    def _middleware(self, entry: MiddlewareEntry) -> Json:
        extraction = Extraction(entry.built_in or "middleware", self._taken)
        options: Json = extraction.from_settings(entry.options)
        self._taken += extraction.values
        self._contents.secrets.update(extraction.values.values())
        for variable in extraction.values:
            self._contents.ask_for(variable, is_required=True, is_secret=True)
        if entry.built_in is None:
            return {"use": self._python_target(entry.use or ""), **options}
        if options.get("roles"):
            self._contents.notes.append("Rules that have roles never apply, since a bundle's user has no role.")
        if len(Path(options.get("path", "")).parts) > 1:
            self._contents.notes.append(f"The folder of {options['path']} must be there, or calls are refused.")
        return {entry.built_in: options}

    def _ask_for_references(self, document: Json) -> None:
        def ask(key: str, leaf: Any) -> None:
            for variable, default in references_in(leaf):
                if variable not in _NOT_ASKED:
                    self._contents.ask_for(variable, is_required=default is None, is_secret=names_a_credential(key))

        map_leaves("", document, ask)
