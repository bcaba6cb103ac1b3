"""Cards as the V1, V2 and V3 specifications describe them, and as tools write them."""

import json
from functools import partial

import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from audition import AuditionError, Character
from audition.characters.reading import load_character, read_card, shipped_characters
from audition.characters.refusals import MAX_CARD_BYTES
from tests.support.cards import card, encoded, picture, png
from tests.support.gateway import code_of

FIELDS = {
    "name": "Zoë",
    "description": "{{char}} mends clocks.\r\n<BOT> likes <USER>.",
    "personality": "calm",
    "scenario": "{{User}} visits.",
    "first_mes": "Hello, {{user}} 👋",
    "mes_example": "<START>\n{{user}}: hi\n{{char}}: hello\n<start>\n{{user}}: bye\n<START>",
}
WANTED = {
    "name": "Zoë",
    "memory": "Zoë mends clocks.\nZoë likes {{user}}.\n\nPersonality: calm",
    "prompt": "Example conversation:\n{{user}}: hi\nZoë: hello\n\n"
    "Example conversation:\n{{user}}: bye\n\n(End of the examples.)\n\nScenario: {{user}} visits.",
    "greeting": "Hello, {{user}} 👋",
    "notes": [],
}
V2 = card(**FIELDS)
TEXT, OTHER = encoded(V2), encoded(card(name="Other"))


def after_the_pixels():
    chunks = PngInfo()
    chunks.add(b"tEXt", b"chara\0" + TEXT.encode())
    file = picture(pnginfo=chunks)
    start, pixels, end = (file.index(kind) - 4 for kind in (b"tEXt", b"IDAT", b"IEND"))
    return file[:start] + file[pixels:end] + file[start:pixels] + file[end:]


FORMS = {
    "v1": card(1, **FIELDS),
    "v2": V2,
    "v3": card(3, **FIELDS),
    "stale v1 copies": json.dumps({"name": "Old", "scenario": "Old", **json.loads(V2)}).encode(),
    "utf-16": V2.decode().encode("utf-16"),
    "fenced": b"```json\n" + V2 + b"\n```\n",
    "tEXt": png(chara=TEXT),
    "zTXt": png(chara=TEXT, packed=True),
    "iTXt": png(partial(PngInfo.add_itxt, lang="en", tkey="card"), Chara=TEXT),
    "packed iTXt": png(PngInfo.add_itxt, chara=TEXT, packed=True),
    "plain JSON in iTXt": png(PngInfo.add_itxt, chara=V2.decode()),
    "wrapped base64": png(chara=f"{TEXT[:76]}\r\n{TEXT[76:].rstrip('=')}"),
    "ccv3 last": png(chara=OTHER, ccv3=TEXT),
    "ccv3 first": png(ccv3=TEXT, chara=OTHER),
    "after IDAT": after_the_pixels(),
    "APNG": png(
        chara=TEXT, options={"save_all": True, "append_images": [Image.new("RGB", (4, 4), "red")]}
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_card_gives_the_same_character(form):
    assert read_card(FORMS[form]).to_dict() == WANTED


def test_pygmalions_names_are_read():
    old = {"char_name": "Ada", "char_persona": "P", "world_scenario": "S", "char_greeting": "G"}
    found = read_card(json.dumps({**old, "example_dialogue": None}).encode())
    assert found == Character(name="Ada", memory="P", prompt="Scenario: S", greeting="G")


def test_the_system_prompt_leads_and_a_nickname_stands_for_the_name():
    fields = {"system_prompt": "{{original}} Be {{char}}.", "description": "<char>"}
    found = read_card(card(3, nickname="Addy", **fields))
    assert (found.name, found.memory) == ("Ada", "Be Addy.\n\nAddy")
    assert read_card(card(3, nickname="", **fields)).memory == "Be Ada.\n\nAda"


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("{{CHAR}} <Bot> <CHAR> {{ char }} {{{char}}}", "Ada Ada Ada Ada {Ada}"),
        ("{{USER}} <user> {{ User }}", "{{user}} {{user}} {{user}}"),
        ("a{{// on\n{{char}} }}b{{Comment: c}}{{hidden_key:d}}", "ab"),
        (r"{{random:a\, {{char}},b}} {{pick::c,d::e}} {{pick::f,g}}", "a, Ada c,d f"),
        ("{{roll:d6}} {{if {{char}}}} {a} {{", "{{roll:d6}} {{if Ada}} {a} {{"),
        pytest.param("{{//" * 30_000, "{{//" * 30_000, id="never closed"),
    ],
)
def test_macros(text, wanted):
    assert read_card(card(first_mes=text)).greeting == wanted


@pytest.mark.parametrize("name", [r"\1 $& \g<0>", "{{char}}", "<USER>", "{{// x}}"])
def test_names_are_put_in_as_they_are(name):
    found = read_card(card(name=name, first_mes="{{char}}|{{user}}"))
    (greeting,) = found.opening(user_name=r"{{user}}\1").chat_history
    assert (greeting.sender, greeting.message) == (name, name + r"|{{user}}\1")


def test_what_is_not_used_is_named_and_never_quoted():
    private = dict.fromkeys(("creator_notes", "creatorcomment", "creator"), "SECRET")
    found = read_card(
        card(
            3,
            **private,
            description="{{time}} {{// SECRET}}",
            creator_notes_multilingual={"en": "SECRET"},
            tags=["SECRET"],
            character_book={"entries": [{"content": "SECRET"}]},
            alternate_greetings=["SECRET"],
            post_history_instructions="",
        )
    )
    assert "SECRET" not in found.model_dump_json()
    assert found.notes == [
        "The card's lorebook is not used.",
        "The card's other greetings are not used.",
        "These placeholders are not filled in: {{time}}.",
    ]


def test_a_card_that_crowds_the_default_budget_says_so():
    (note,) = read_card(card(name="A", description="word " * 1600)).notes
    assert "about 2,000 tokens, where a model reads 1,024" in note


REFUSED = {
    "only a picture": ("card_missing", lambda: png(Comment="A cat")),
    "not a character card": ("card_missing", lambda: b'{"name": "Lore", "entries": {}}'),
    "cut short": ("card_broken", lambda: png(chara=TEXT)[:200]),
    "damaged": ("card_broken", lambda: png(chara=TEXT).replace(b"chara\0e", b"chara\0f")),
    "not base64": ("card_broken", lambda: png(chara="not *base64*")),
    "not valid JSON at line 1": ("card_broken", lambda: png(chara=encoded(V2[:-1]))),
    "nests too deeply": ("card_broken", lambda: b'{"a":' * 100_000),
    "empty": ("card_broken", bytes),
    "no name": ("card_broken", lambda: card(name=" ")),
    "`data`": ("card_broken", lambda: b'{"spec": "chara_card_v2", "data": []}'),
    "`scenario` is a list": ("card_broken", lambda: card(scenario=["a"])),
    "half of an emoji": ("card_broken", lambda: rb'{"name": "A", "first_mes": "\ud83d"}'),
    "JPEG": ("card_unsupported", lambda: picture("JPEG")),
    "WebP": ("card_unsupported", lambda: picture("WEBP")),
    "CHARX": ("card_unsupported", lambda: b"PK\3\4" + V2),
    "file is over 16 MB": ("card_too_large", lambda: V2.ljust(MAX_CARD_BYTES + 1)),
    "unpacks": ("card_too_large", lambda: png(chara="A" * (MAX_CARD_BYTES + 1), packed=True)),
    "pieces": ("card_too_large", lambda: picture()[:33] + bytes(12 * 100_001)),
    "parts": ("card_too_large", lambda: card(tags=[0] * 500_000)),
    "name has over 200": ("card_too_large", lambda: card(name="A" * 201)),
    "over 128 KB": ("card_too_large", lambda: card(description="語" * 44_000)),
    "no room to chat": ("card_too_large", lambda: card(name="A" * 200, scenario="<bot>" * 700)),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_refusal_names_its_cause(cause):
    code, make = REFUSED[cause]
    with pytest.raises(AuditionError, match=cause) as raised:
        read_card(make())
    assert (raised.value.code, raised.value.kind) == (code, "refused")


def test_a_file_wins_over_the_shipped_character_of_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_character("sprocket").name == "Sprocket"
    (tmp_path / "sprocket").write_bytes(card())
    assert load_character("sprocket").name == "Ada"
    assert code_of(load_character, "x" * 5000) == "character_not_found"


def test_the_user_cannot_have_the_characters_name():
    assert code_of(Character(name="User").opening) == "invalid_field"
    assert Character(name="User").opening("Sam").chat_history == []


def test_the_shipped_characters_are_short_and_whole():
    assert len(shipped_characters()) == 5
    for each in shipped_characters():
        assert (each.notes, each.prompt.count("Example conversation:")) == ([], 1)
        assert each.greeting
        assert len(each.memory + each.prompt + each.greeting) < 750
