"""What all the sections of the settings share."""

from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator

Count = Annotated[int, Field(ge=1, lt=2**31)]
Natural = Annotated[int, Field(ge=0, lt=2**31)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Width = Annotated[int, Field(ge=1, le=16_384)]
Bins = Annotated[int, Field(ge=3, le=16_384)]


def setting(default: Any, help_text: str) -> Any:
    return Field(default, description=help_text)


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, protected_namespaces=())

    @field_validator("*", mode="before")
    @classmethod
    def _as_meant(cls, value: Any, info: ValidationInfo) -> Any:
        """Match choices and `none` in any letter case, and do not take `true` for the number 1."""
        annotation = cls.model_fields[info.field_name or ""].annotation
        kinds = annotation, *get_args(annotation)
        choices = {str(x).lower(): x for kind in kinds if get_origin(kind) is Literal for x in get_args(kind)}
        if isinstance(value, str) and value.lower() in choices:
            return choices[value.lower()]
        is_optional = type(None) in get_args(annotation) and info.field_name not in ("exp_name", "env_id")
        if is_optional and isinstance(value, str) and value.lower() in ("none", "null"):
            return None
        if isinstance(value, bool) and bool not in kinds:
            raise ValueError("this setting is not a switch")
        return value
