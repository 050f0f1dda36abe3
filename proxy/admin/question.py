"""A question to the admin API, and the reading of its parts."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from proxy.config.problems import first_fault
from proxy.dialects.loose import load
from proxy.failures import Failure

Answer = dict[str, Any]
M = TypeVar("M", bound=BaseModel)

MAX_LIMIT = 1000


@dataclass(frozen=True)
class Question:
    method: str
    path: str
    """What follows /meterhouse/api/, undecoded."""
    params: Mapping[str, str] = field(default_factory=dict)
    body: bytes = b""

    def check_params(self, known: Collection[str]) -> None:
        if unknown := [name for name in self.params if name not in known]:
            message = f"unknown parameter {unknown[0]!r}: use {', '.join(known) or 'none'}"
            raise Failure("invalid_request", message)

    def limit(self) -> int:
        text = self.params.get("limit") or "100"
        if not (re.fullmatch("[0-9]{1,4}", text) and 1 <= int(text) <= MAX_LIMIT):
            raise Failure("invalid_request", f"limit must be a whole number from 1 to {MAX_LIMIT}")
        return int(text)

    def parsed(self, model: type[M]) -> M:
        document = load(self.body)
        if type(document) is not dict:
            raise Failure("invalid_request", "the body must be a JSON object")
        try:
            return model.model_validate(document)
        except ValidationError as error:
            raise Failure("invalid_request", first_fault(error, model)[1]) from None
