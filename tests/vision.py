"""Processors and tiny models of each family of vision models, and pictures to give them.

Only SmolVLM's processor can be downloaded. The others are the real classes of transformers, with
the families' real chat templates from TRL, over a small vocabulary.
"""

import functools
import io
import random
from base64 import b64encode

import pytest

from tests.templates import source
from tokenloom.pipeline.plan.tokenizer import export, staging
from tokenloom.transforms.core.choices import Task
from tokenloom.transforms.core.records import RawRecords
from tokenloom.transforms.core.rules import Rules, Shaping
from tokenloom.transforms.core.template_traits import TemplateTraits
from tokenloom.transforms.normalize import normalize
from tokenloom.transforms.storage import Storage
from tokenloom.transforms.tokenize import RecordTokenizer

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"
CHATML = ["<|im_start|>", "<|im_end|>"]
QWEN = [*CHATML, "<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
IDEFICS = [
    *("<|begin_of_text|>", "<|im_start|>", "<fake_token_around_image>", "<image>", "<global-img>"),
    *(f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)),
]
# TRL ships no template for these two. They write an image as the models' own do.
INTERNVL_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{% if m.content is string %}{{ m.content }}"
    "{% else %}{% for part in m.content %}{{ '<IMG_CONTEXT>\n' if part.type == 'image' else "
    "part.text }}{% endfor %}{% endif %}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
PIXTRAL_TEMPLATE = (
    "{{ bos_token }}{% for m in messages %}{{ '[INST]' if m.role == 'user' }}"
    "{% if m.content is string %}{{ m.content }}{% else %}{% for part in m.content %}"
    "{{ '[IMG]' if part.type == 'image' else part.text }}{% endfor %}{% endif %}"
    "{{ '[/INST]' if m.role == 'user' else eos_token }}{% endfor %}"
)
FAMILIES = (
    *("idefics3", "smolvlm", "qwen2_vl", "qwen2_5_vl", "qwen3_vl"),
    *("llava", "gemma3", "gemma4", "internvl", "pixtral"),
)
# A family that has no rule here.
OTHER = "llava_next"


def _as_loaded(family):
    """`AutoProcessor` takes Pillow's Lanczos filter where torchvision has none."""
    import transformers

    has_lanczos = transformers.utils.import_utils.is_torchvision_greater_or_equal("0.27")
    return getattr(transformers, f"{family}ImageProcessor{'' if has_lanczos else 'Pil'}")


def picture(width, height, seed=0, format="PNG", **saving):
    """The bytes of a file with a few coloured boxes."""
    from PIL import Image, ImageDraw

    draw = random.Random(seed).randrange
    image = Image.new("RGB", (width, height), (draw(256), draw(256), draw(256)))
    for _ in range(4):
        left, top = draw(width), draw(height)
        box = left, top, left + draw(width), top + draw(height)
        ImageDraw.Draw(image).rectangle(box, (draw(256), draw(256), draw(256)))
    image.save(file := io.BytesIO(), format, **saving)
    return file.getvalue()


def opened(data):
    """As `datasets` and transformers open a file."""
    from PIL import Image
    from transformers.image_utils import load_image

    return load_image(Image.open(io.BytesIO(data)))


def _tokenizer(specials, eos, bos=None, adds_bos=False, **named):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    # Line breaks merge, as Gemma's do.
    merges = [("Ċ", "Ċ"), ("ĊĊ", "Ċ"), ("ĊĊ", "ĊĊ"), ("Ġ", "t"), ("h", "e"), ("Ġ", "a"), ("i", "s")]
    pieces = [*sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    backend = Tokenizer(models.BPE({piece: at for at, piece in enumerate(pieces)}, merges))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens(["<pad>", eos, *filter(None, [bos]), *specials, *named.values()])
    if adds_bos:
        backend.post_processor = processors.TemplateProcessing(
            single=f"{bos} $A", special_tokens=[(bos, backend.token_to_id(bos))]
        )
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        eos_token=eos,
        bos_token=bos,
        pad_token="<pad>",
        extra_special_tokens=named,
    )


@functools.cache
def processor_of(family, small=False):
    """With the published models' sizes, or `small` ones that suit `tiny_model`."""
    import transformers as t

    def sized(real, tiny):
        return tiny if small else real

    def square(side):
        return {"height": side, "width": side}

    match family:
        case "idefics3" | "smolvlm":
            tile = sized(364 if family == "idefics3" else 512, 32)
            sizes = {"size": {"longest_edge": tile * sized(4, 2)}}
            sizes["max_image_size"] = {"longest_edge": tile}
            tokenizer = _tokenizer(IDEFICS, "<end_of_utterance>")
            rest = {"image_seq_len": sized(64, 4), "chat_template": source(family)}
            if family == "idefics3":
                return t.Idefics3Processor(_as_loaded("Idefics3")(**sizes), tokenizer, **rest)
            images, videos = _as_loaded("SmolVLM")(**sizes), t.SmolVLMVideoProcessor()
            return t.SmolVLMProcessor(images, tokenizer, videos, **rest)
        case "qwen2_vl" | "qwen2_5_vl" | "qwen3_vl":
            patch, least = (16, 65536) if family == "qwen3_vl" else (14, 3136)
            area = {"shortest_edge": sized(least, 3136), "longest_edge": sized(1003520, 16000)}
            kind, videos, template = {
                "qwen2_vl": (t.Qwen2VLProcessor, t.Qwen2VLVideoProcessor, "qwen2_5_vl"),
                "qwen2_5_vl": (t.Qwen2_5_VLProcessor, t.Qwen2VLVideoProcessor, "qwen2_5_vl"),
                "qwen3_vl": (t.Qwen3VLProcessor, t.Qwen3VLVideoProcessor, "qwen3_vl"),
            }[family]
            images = t.Qwen2VLImageProcessor(size=area, patch_size=patch)
            tokenizer = _tokenizer(QWEN, "<|im_end|>")
            return kind(images, tokenizer, videos(), chat_template=source(template))
        case "llava" | "llava_next":
            side = sized(336, 28)
            sizes = {"size": {"shortest_edge": side}, "crop_size": square(side)}
            tokenizer = _tokenizer(["<image>"], "</s>", "<s>", adds_bos=True)
            rest = {"patch_size": 14, "vision_feature_select_strategy": "default"}
            rest |= {"num_additional_image_tokens": 1, "chat_template": source("llava_next")}
            if family == "llava":
                return t.LlavaProcessor(t.CLIPImageProcessor(**sizes), tokenizer, **rest)
            grids = [[side, 2 * side], [2 * side, side], [2 * side, 2 * side]]
            images = t.LlavaNextImageProcessor(**sizes, image_grid_pinpoints=grids)
            return t.LlavaNextProcessor(images, tokenizer, **rest)
        case "gemma3":
            names = {"boi_token": "<start_of_image>", "eoi_token": "<end_of_image>"}
            names["image_token"] = "<image_soft_token>"
            turns = ["<start_of_turn>", "<end_of_turn>"]
            tokenizer = _tokenizer(turns, "<eos>", "<bos>", adds_bos=True, **names)
            images = t.Gemma3ImageProcessor(size=square(sized(896, 28)))
            return t.Gemma3Processor(images, tokenizer, source(family), sized(256, 4))
        case "gemma4":
            names = {"boi_token": "<|image>", "eoi_token": "<image|>", "image_token": "<|image|>"}
            names |= {"boa_token": "<|audio>", "eoa_token": "<audio|>", "audio_token": "<|audio|>"}
            turns = ["<|turn>", "<turn|>", "<|channel>", "<channel|>"]
            tokenizer = _tokenizer(turns, "<eos>", "<bos>", **names)
            images = t.Gemma4ImageProcessor(**sized({}, {"max_soft_tokens": 70, "patch_size": 4}))
            audio, videos = t.Gemma4AudioFeatureExtractor(), t.Gemma4VideoProcessor()
            return t.Gemma4Processor(audio, images, tokenizer, videos, source(family))
        case "internvl":
            names = {"start_image_token": "<img>", "end_image_token": "</img>"}
            names |= {"context_image_token": "<IMG_CONTEXT>", "video_token": "<video>"}
            tokenizer = _tokenizer(CHATML, "<|im_end|>", **names)
            images = t.GotOcr2ImageProcessor(size=square(sized(448, 56)), max_patches=sized(12, 2))
            videos = t.InternVLVideoProcessor()
            return t.InternVLProcessor(images, tokenizer, videos, sized(256, 4), INTERNVL_TEMPLATE)
        case "pixtral":
            specials = ["[INST]", "[/INST]", "[IMG]", "[IMG_BREAK]", "[IMG_END]"]
            tokenizer = _tokenizer(specials, "</s>", "<s>", adds_bos=True)
            images = t.PixtralImageProcessor(size={"longest_edge": sized(1024, 64)})
            return t.PixtralProcessor(images, tokenizer, chat_template=PIXTRAL_TEMPLATE)


@pytest.fixture
def vision_folder(tmp_path_factory, monkeypatch):
    """Gives a family's folder, for --tokenizer. It is staged in this process, which has torch
    already, and into a cache of this session's own."""
    root = tmp_path_factory.getbasetemp()
    monkeypatch.setattr(staging, "_export", lambda request, _: export.export(request))
    monkeypatch.setenv("TOKENLOOM_CACHE", str(root / "vision-cache"))

    def folder_of(family, small=True):
        if not (folder := root / f"{family}-{small}").exists():
            processor_of(family, small).save_pretrained(folder)
        return str(folder)

    return folder_of


@pytest.fixture
def staged_of(vision_folder):
    return lambda family, small=False, **arguments: staging.stage_tokenizer(
        vision_folder(family, small), Storage(), processor_arguments=arguments
    )


def record_of(contents):
    """The chat of `as_parts` as a record, with each image as a data URL."""
    return {
        "messages": as_parts(*contents, image=lambda it: f"data:;base64,{b64encode(it).decode()}")
    }


def tokenized(staged, chats, task=Task.SFT, **rules):
    """Takes records, or the contents of chats."""
    records = [it if isinstance(it, dict) else record_of(it) for it in chats]
    raw = RawRecords(records, list(range(len(records))), [], 0)
    read = normalize(raw, {}, task, Shaping(template=TemplateTraits(shows_images=True)))
    return RecordTokenizer(staged, Rules(task, **rules), Storage()).tokenize(read)


def as_parts(*contents, image=opened):
    """A chat whose turns alternate. In a turn's list, bytes are an image."""

    def part(item):
        is_text = isinstance(item, str)
        return (
            {"type": "text", "text": item} if is_text else {"type": "image", "image": image(item)}
        )

    return [
        {
            "role": ("user", "assistant")[at % 2],
            "content": list(map(part, content if isinstance(content, list) else [content])),
        }
        for at, content in enumerate(contents)
    ]


def reference(processor, *contents, **options):
    """The processor's own tensors for that chat."""
    return processor.apply_chat_template(
        as_parts(*contents), tokenize=True, return_dict=True, return_tensors="pt", **options
    )


def ids_of(processor, *contents, **options):
    return reference(processor, *contents, **options)["input_ids"][0].tolist()


def tiny_model(family, attention="sdpa", **text_settings):
    """A random model for the small processor, with weights large enough that an error shows."""
    import torch
    import transformers as t

    processor = processor_of(family, small=True)
    id_of = processor.tokenizer.convert_tokens_to_ids
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    vision = sizes | {"num_hidden_layers": 1}
    text = sizes | {"num_hidden_layers": 2, "num_key_value_heads": 2, "head_dim": 16}
    text |= {"vocab_size": 400, "initializer_range": 0.3, "pad_token_id": id_of("<pad>")}
    text |= {"bos_token_id": None, "eos_token_id": None, **text_settings}
    rest = {"image_token_id": processor.image_token_id}
    match family:
        case "idefics3" | "smolvlm":
            kind = t.Idefics3Config if family == "idefics3" else t.SmolVLMConfig
            vision |= {"image_size": 32, "patch_size": 8}
            text["model_type"], rest["pad_token_id"] = "llama", id_of("<pad>")
        case "qwen2_vl" | "qwen2_5_vl" | "qwen3_vl":
            kind = type(t.AutoConfig.for_model(family))
            rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [2, 3, 3]}
            text["rope_parameters"] = rope
            vision = {"depth": 1, "num_heads": 2, "hidden_size": 32}
            vision |= {
                "qwen2_vl": {"embed_dim": 32},
                "qwen2_5_vl": {"intermediate_size": 32, "out_hidden_size": 32},
                "qwen3_vl": {"intermediate_size": 32, "out_hidden_size": 32},
            }[family]
            if family == "qwen3_vl":
                vision |= {"deepstack_visual_indexes": [0], "num_position_embeddings": 16}
            rest["vision_start_token_id"] = id_of("<|vision_start|>")
        case "llava" | "llava_next":
            kind = t.LlavaConfig if family == "llava" else t.LlavaNextConfig
            vision |= {"model_type": "clip_vision_model", "image_size": 28, "patch_size": 14}
            rest = {"image_token_index": processor.image_token_id, "vision_feature_layer": -1}
            if family == "llava_next":
                rest["image_grid_pinpoints"] = processor.image_processor.image_grid_pinpoints
        case "pixtral":
            kind = t.LlavaConfig
            vision |= {"model_type": "pixtral", "image_size": 64, "patch_size": 16}
            text["model_type"] = "mistral"
            rest = {"image_token_index": processor.image_token_id, "vision_feature_layer": -1}
            rest["vision_feature_select_strategy"] = "full"
        case "gemma3":
            kind = t.Gemma3Config
            vision |= {"image_size": 28, "patch_size": 7}
            rest = {"image_token_index": id_of("<image_soft_token>"), "mm_tokens_per_image": 4}
        case "gemma4":
            kind = t.Gemma4Config
            vision |= {"patch_size": 4, "num_key_value_heads": 2, "head_dim": 16}
            text |= {"vocab_size_per_layer_input": 400, "hidden_size_per_layer_input": 4}
            text |= {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 96}
        case "internvl":
            kind = t.InternVLConfig
            vision |= {"image_size": [56, 56], "patch_size": [14, 14]}
            text["model_type"], rest["image_seq_length"] = "qwen2", 4
    torch.set_num_threads(1)
    torch.manual_seed(0)
    config = kind(text_config=text, vision_config=vision, **rest)
    model = t.AutoModelForImageTextToText.from_config(config, attn_implementation=attention)
    with torch.no_grad():
        # Some projections start at zero, and would hide the images.
        for weights in model.parameters():
            if weights.dim() > 1 and not weights.any():
                weights.normal_(std=0.3)
    return model.eval()
