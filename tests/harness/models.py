"""The smallest real models, and a way to run a job's function in the test's own process."""

from string import ascii_letters

from shardmill.tasks.api.registry import record_job_type_of
from shardmill.tasks.corpus.records import Record
from shardmill.tasks.jobs.neural.models.resolve import find_model

CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"
QA = "deepset/tinyroberta-squad2"
T5 = "google-t5/t5-small"
WHISPER = "openai/whisper-tiny"

LONDON = (
    "London is the capital of England and the United Kingdom. It stands on the River Thames, and "
    "has been a major settlement for two millennia. The Romans founded it as Londinium. Today "
    "about nine million people live there."
)
FILLER = "the rain fell on the fields and the wind blew over the hills for a long while . "


def rows_here(spec, texts):
    """Needs the `device` fixture."""
    job_type = record_job_type_of(spec)
    function = job_type.load(spec, job_type.resolve(spec, print))
    return function([Record(0, 1, text, {"text": text}, len(text)) for text in texts])


def without_ids(rows):
    return [row.model_dump(exclude={"id"}) for row in rows]


def tiny_classifier(folder):
    """BERT's architecture, with few and random weights."""
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.BertConfig(vocab_size=28996, intermediate_size=16, **sizes)
    transformers.BertForSequenceClassification(config).save_pretrained(folder)
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *ascii_letters]
    tokens += [f"##{letter}" for letter in ascii_letters]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    transformers.BertTokenizer(vocabulary, do_lower_case=False).save_pretrained(folder)
    return folder


def fetched(name):
    """The folder that holds a hub model."""
    files = find_model(name, None)
    files.fetch_weights(print)
    return files.folder
