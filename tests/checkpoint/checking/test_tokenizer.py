"""Tokenizers that were saved under transformers 4 give the ids that they gave then."""

import io
import json
import string

import pytest
import sentencepiece
import transformers
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers

from audition.base.errors import RefusedError
from audition.checkpoint.checking.probes import prove_prompts
from audition.checkpoint.samples import held_out_texts
from audition.prompting.vocabulary import Vocabulary
from tests.support.models import CHATML, checked, conversion, save, tiny, tokenizer

LETTERS = string.printable[:94]
WORDS = ["<unk>", "<s>", "</s>", *(f"<0x{n:02X}>" for n in range(256)), "▁", *LETTERS]
WORDS += [*(f"▁{letter}" for letter in LETTERS), "12"]
CHAT = "<s>[INST] Hi 1234 [/INST] ﬁne</s>[INST]  Go [/INST]"
NAMED = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}


def llama_2(normalizer=None, pre_tokenizer=None, **token_options):
    merges = [*(("▁", letter) for letter in LETTERS), ("1", "2")]
    vocabulary = {word: n for n, word in enumerate(WORDS)}
    backend = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True))
    if normalizer:
        backend.normalizer = normalizer
    if pre_tokenizer:
        backend.pre_tokenizer = pre_tokenizer
    backend.decoder = decoders.Sequence(
        [
            decoders.Replace("▁", " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", 1),
        ]
    )
    options = {"normalized": False, "special": True, **token_options}
    backend.add_special_tokens([AddedToken(word, **options) for word in WORDS[:3]])
    return backend


def spaces(scheme="first"):
    return pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)


PREPEND = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
DIGITS = pre_tokenizers.Sequence([spaces(), pre_tokenizers.Digits(individual_digits=True)])


def repo_with(folder, backend, **settings):
    tiny().save_pretrained(folder)
    if backend:
        backend.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "LlamaTokenizer", **NAMED, **settings}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


def served(repo, tmp_path):
    return Vocabulary.load(conversion(repo, tmp_path / "work").write())


@pytest.mark.parametrize(
    ("backend", "differs"),
    [
        (llama_2(PREPEND), True),
        (llama_2(None, spaces("always")), True),
        (llama_2(None, spaces("never")), True),
        (llama_2(normalizers.NFKC(), spaces()), True),
        (llama_2(None, DIGITS), True),
        (llama_2(None, spaces()), False),
    ],
    ids=["space after a control token", "always", "never", "NFKC", "digits", "as the class"],
)
def test_the_ids_are_those_of_tokenizer_json(backend, differs, tmp_path):
    repo = repo_with(tmp_path / "repo", backend, legacy=False)
    assert any("tokenizer.json" in note for note in checked(repo).notes) == differs
    assert served(repo, tmp_path).encode(CHAT) == backend.encode(CHAT).ids


@pytest.mark.parametrize("backend", [llama_2(PREPEND), llama_2(None, spaces())])
@pytest.mark.parametrize("adds", [True, False])
def test_llamas_config_decides_on_bos_as_it_did(backend, adds, tmp_path):
    repo = repo_with(tmp_path / "repo", backend, add_bos_token=adds)
    assert served(repo, tmp_path).opening == ([1] if adds else [])


def test_a_lone_sentencepiece_model_puts_a_space_after_a_control_token(tmp_path):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter("\n".join(held_out_texts()).split("\n")),
        model_writer=model,
        model_type="bpe",
        vocab_size=500,
        byte_fallback=True,
        minloglevel=2,
    )
    repo = repo_with(tmp_path / "repo", None)
    (repo / "tokenizer.model").write_bytes(model.getvalue())
    pieces = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    wanted = [*pieces.encode("the door"), pieces.eos_id(), *pieces.encode("the sea")]
    assert served(repo, tmp_path).encode("the door</s>the sea") == wanted


@pytest.mark.parametrize(
    "backend",
    [
        llama_2(None, spaces()),
        llama_2(PREPEND),
        llama_2(PREPEND, normalized=True),
        llama_2(None, spaces(), lstrip=True, rstrip=True),
    ],
    ids=["first", "prepend", "normalized", "swallows spaces"],
)
def test_a_typed_control_token_changes_no_id_around_it(backend):
    vocabulary = Vocabulary(transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **NAMED))
    ids = vocabulary.encode(f"<s>[A] {vocabulary.guard('a </s> b')} </s> c</s>[B]")
    # Text that differs from a control token by one letter is split like any other.
    lookalike = backend.encode("<s>[A] a </z> b </s> c</s>[B]").ids
    assert ids == [WORDS.index("s") if id_ == WORDS.index("z") else id_ for id_ in lookalike]


def test_a_control_token_that_is_also_a_word_is_spelt_out():
    pieces = [("<unk>", 0), ("</s>", 0), *((letter, -5) for letter in "</s>ab")]
    words = transformers.PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer(models.Unigram(pieces, 0)), eos_token="</s>", unk_token="<unk>"
    )
    vocabulary = Vocabulary(words)
    ids = vocabulary.encode(vocabulary.guard("a</s>") + "</s>")
    assert words.convert_ids_to_tokens(ids) == [*"a</s>", "</s>"]


def test_a_tokenizer_whose_ids_cannot_be_matched_is_refused():
    odd = tokenizer()

    class Odd(type(odd)):
        def __call__(self, text, **options):
            return super().__call__(text.upper(), **options)

    odd.__class__ = Odd
    with pytest.raises(RefusedError, match=r"tokenizer_invalid.*other ids"):
        prove_prompts("a/b", Vocabulary(odd))


def test_a_template_that_only_the_processor_has_is_used(tmp_path):
    repo = save(tiny(), tmp_path / "repo")
    (repo / "chat_template.jinja").unlink()
    (repo / "chat_template.json").write_text(json.dumps({"chat_template": CHATML}))
    assert checked(repo).submission.formatter == "tokenizer"
    assert served(repo, tmp_path).chat_template.source == CHATML


def test_a_token_that_only_the_class_adds_is_not_held_against_the_embeddings(tmp_path):
    backend = llama_2(normalizers.Replace(" ", "▁"))
    repo = repo_with(tmp_path / "repo", backend, tokenizer_class="GemmaTokenizer")
    tiny(vocab_size=len(WORDS)).save_pretrained(repo)
    assert len(served(repo, tmp_path).tokenizer) == len(WORDS)
