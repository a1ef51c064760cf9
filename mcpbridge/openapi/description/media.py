"""Telling media types apart."""

FORM = "application/x-www-form-urlencoded"
MULTIPART = "multipart/form-data"
BYTES = "application/octet-stream"
_JSON_LINES = ("application/jsonl", "application/x-ndjson", "application/ndjson", "application/jsonlines")
_TEXT_ENDINGS = ("xml", "yaml", "javascript", "graphql", "sql", "toml", "jwt")


def essence(media_type: str) -> str:
    """Without parameters such as the charset, and in lower case."""
    return media_type.partition(";")[0].strip().lower()


def is_json(media_type: str) -> bool:
    return essence(media_type).endswith(("/json", "+json"))


def is_json_lines(media_type: str) -> bool:
    return essence(media_type) in _JSON_LINES


def is_text(media_type: str) -> bool:
    kind = essence(media_type)
    if kind.startswith("text/") or kind.endswith(_TEXT_ENDINGS):
        return True
    return kind == FORM or is_json(kind) or is_json_lines(kind)
