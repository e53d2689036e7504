import pytest
from pydantic import Field, ValidationError

from csirig.common.settings import Settings, explain


class Shelf(Settings):
    books: tuple[int, ...] = Field(default=(), max_length=32)
    name: str = ""


@pytest.mark.parametrize(
    ("given", "text"),
    [
        ({"books": list(range(33))}, "has 33 entries; the limit is 32"),
        ({"name": [[0] * 999] * 999}, "string"),
    ],
)
def test_an_error_does_not_print_a_long_value(given, text):
    with pytest.raises(ValidationError) as caught:
        Shelf.model_validate(given)
    assert text in explain(caught.value) and len(explain(caught.value)) < 250
