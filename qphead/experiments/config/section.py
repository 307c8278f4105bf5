"""The base class of all settings."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

Settings = dict[str, Any]
Goal = Literal["mR", "zR"]


class Section(BaseModel):
    """Frozen settings that refuse unknown keys and non-finite numbers."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)
