"""A seeded differential fuzzer: random queries must give stock's answer.  See ../README.md."""

from .campaign import Options, Summary, fuzz
from .cases import Case, random_case
from .schema import FEATURES, Schema

__all__ = ["FEATURES", "Case", "Options", "Schema", "Summary", "fuzz", "random_case"]
