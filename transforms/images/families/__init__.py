"""The families whose ids follow from an image's size. To add one, list its `Family` here."""

from tokenloom.transforms.images.families.gemma3 import Gemma3
from tokenloom.transforms.images.families.gemma4 import Gemma4
from tokenloom.transforms.images.families.idefics3 import Idefics3
from tokenloom.transforms.images.families.internvl import InternVL
from tokenloom.transforms.images.families.llava import Llava
from tokenloom.transforms.images.families.pixtral import Pixtral
from tokenloom.transforms.images.families.qwen_vl import QwenVL

AnyFamily = Gemma3 | Gemma4 | Idefics3 | InternVL | Llava | Pixtral | QwenVL
