"""Tiny text encoders with random weights, saved as the hub's are."""

import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from sgg_backbone.nn.seeds import seeded

SIZES = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}


def save_text_model(folder, words, kind="bert"):
    tokens = {word: i for i, word in enumerate(dict.fromkeys(["[PAD]", "[UNK]", *words, "[END]"]))}
    end = tokens["[END]"]
    tokenizer = Tokenizer(models.WordLevel(tokens, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.TemplateProcessing(
        single="$A [END]", special_tokens=[("[END]", end)]
    )
    wrapped = transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, pad_token="[PAD]")
    wrapped.save_pretrained(folder)
    text = SIZES | {"vocab_size": len(tokens), "bos_token_id": 1, "eos_token_id": end}
    if kind == "clip":
        vision = SIZES | {"image_size": 8, "patch_size": 4}
        config = transformers.CLIPConfig(text_config=text, vision_config=vision, projection_dim=6)
    else:
        config = transformers.BertConfig(**text)
    with seeded(0):
        transformers.AutoModel.from_config(config).save_pretrained(folder)
    return folder
