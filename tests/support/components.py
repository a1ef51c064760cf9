"""Components at the top level of a module, so that another process can load them."""

from dataclasses import dataclass
from pathlib import Path

from mcpbridge import Pipeline, Secret, component, tool


@dataclass
class Point:
    x: int
    y: int


@component
class HTTPScaler:
    """Scale a point."""

    def __init__(self, factor: int = 2):
        self.factor = factor

    @component.output_types(point=Point, size=int)
    def run(self, point: Point, extra: int = 0):
        """Scale.

        Args:
            point: Where it is.
        """
        scaled = Point(point.x * self.factor + extra, point.y * self.factor)
        return {"point": scaled, "size": scaled.x + scaled.y}


class Configured:
    def __init__(self, folder: Path, origin: Point, api_key: Secret | str, shape, inner=None):
        self._folder, self.origin, self.api_key, self.shape, self.inner = folder, origin, api_key, shape, inner

    def run(self) -> str:
        return self.shape(f"{self._folder.name} {self.origin.x} {self.api_key} {self.inner.factor}")


class SavesItself:
    def __init__(self, parts):
        self.text = "-".join(parts)

    def run(self) -> str:
        return self.text

    def to_dict(self):
        return {"joined": self.text}

    @classmethod
    def from_dict(cls, data):
        return cls(data["joined"].split("-"))


def shout(text):
    return text.upper()


@tool
def label(size: int, unit: str = "m") -> str:
    """Label a size."""
    return f"{size} {unit}"


def scale_and_label():
    return Pipeline().add_component("scale", HTTPScaler()).add_component("label", label).connect("scale.size", "label")
