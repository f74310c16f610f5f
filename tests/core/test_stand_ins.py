"""Sources that share their compiled code still each give their own result."""

import pytest

from connectors.contract import Sample, Tag
from gateway.core import expressions
from gateway.core.expressions import Expression, Template
from gateway.core.failure import Failure


def tags(name):
    return Sample(Tag(name, name), f"<{name}>", "good", 0, 0)


def test_copies_are_compiled_once_and_read_their_own_tags(monkeypatch):
    def pump(name):
        return Template(f"Pump {name}: {{{{ $tags['{name}.q'].value | lower }}}}!")

    copies = {"a": pump("a")}
    monkeypatch.setattr(expressions.SANDBOX, "compile", lambda *_, **__: pytest.fail("it was compiled again"))
    copies |= {name: pump(name) for name in "bc"}
    for name, copy in copies.items():
        assert (copy.text(None, tags), copy.keys_of("$tags")) == (f"Pump {name}: <{name}.q>!", [f"{name}.q"])


def test_copies_of_an_expression_read_their_own_tags_and_name_them_in_errors():
    copies = {name: Expression(f"$tags['{name}'].value ~ $tags['{name}.q'].quality") for name in "ab"}
    assert [copy.value(None, tags) for copy in copies.values()] == ["<a>good", "<b>good"]
    for name, copy in copies.items():
        with pytest.raises(Failure, match=f"there is no tag '{name}'"):
            copy.value(None, {}.get)


@pytest.mark.parametrize(
    "source",
    [
        "a {{ 'x }} y {{ z' }} b",
        "a {{ {'k': {'l': 1}}.k.l }} b",
        "a \n {{- 1 -}} \n b",
        "a {% raw %}{{ 1 }}{% endraw %} b {# c {{ 2 }} #}",
        "a\r\nb {{ 1 }}",
        "a \ue0000\ue001 {{ 1 }} b",
        "{{ '\\ue0000\\ue001' }} b",
        "it's 100% }} {{ 1 }} \\n\n",
        "{{ [$tags['a'].value, $tags[\"b\"].value, $tags['a' ~ 'b'].value, $tags['a' 'c'].value] }}",
        "{{ [$tags['a'], $tags['a']['value'], $tags['a'].tag, $tags.b.value, $tags.a['no'] | default(1)] }}",
        "{{ ['dollar__tags[\"a\"]', {'$tags': 1} | length, range(2)] }}",
        "{{ $tags['a'].value if $tags['b'].value else $tags['a'].value }}\n",
    ],
)
def test_the_result_is_that_of_compiling_it_as_it_stands(source, monkeypatch):
    shared = Template(source)
    monkeypatch.setattr(expressions, "take_out", lambda source: (source, []))
    alone = Template(source)
    assert (shared.value(None, tags), shared.keys_of("$tags")) == (
        alone.value(None, tags),
        alone.keys_of("$tags"),
    )
