"""Which model rates decisions, on which runs, and how much it may be asked."""

import hashlib
from collections.abc import Mapping
from typing import Self

from pydantic import BaseModel, ConfigDict, Field, SecretStr, ValidationError

from truepath_collector.errors import UserError

PREFIX = "TRUEPATH_JUDGE_"


class JudgeSettings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    url: str = Field(pattern=r"^https?://[^\s/]+\S*$")
    model: str
    api_key: SecretStr = SecretStr("")
    only_flagged: bool = False
    sample: float | None = Field(None, gt=0, le=1)
    daily_requests: int = Field(1000, ge=1)
    timeout: float = Field(60, gt=0)

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> Self | None:
        """None unless a URL is set: no other variable makes traces leave for a model."""
        given = {
            k.removeprefix(PREFIX).lower(): v.strip() for k, v in environment.items() if k.startswith(PREFIX) and v
        }
        if "url" not in given:
            return None
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            first = error.errors()[0]
            causes = {
                "missing": f"must be set too when {PREFIX}URL is",
                "extra_forbidden": f"is not a setting; they are {', '.join(cls.model_fields).upper()}",
                "string_pattern_mismatch": "must be an http or https URL, such as http://localhost:8080/v1",
            }
            cause = causes.get(first["type"], first["msg"].removeprefix("Input "))
            raise UserError(f"{PREFIX}{str(first['loc'][0]).upper()} {cause}.") from None

    def chooses(self, run_id: str, flagged: bool) -> bool:
        """The sample goes by the run's id, so every worker and every restart chooses alike."""
        share = self.sample or (1.0 if self.only_flagged else 0.1)
        drawn = int.from_bytes(hashlib.sha256(run_id.encode()).digest()[:6]) / 2**48
        return drawn < share and (flagged or not self.only_flagged)
