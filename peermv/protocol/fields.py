"""The bounded types that messages are made of."""

from typing import Annotated, TypeAlias

import msgspec

LONGEST_NAME = 300

Name: TypeAlias = Annotated[str, msgspec.Meta(max_length=LONGEST_NAME)]
Amount: TypeAlias = Annotated[float, msgspec.Meta(ge=0, le=1e18)]
