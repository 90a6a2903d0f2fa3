"""LLaVA: every image is cropped to one square, so the run has one length."""

from typing import Any, Self

from tokenloom.transforms.images.families.family import Family


class Llava(Family, frozen=True):
    processors = ("LlavaProcessor",)

    count: int

    @classmethod
    def of(cls, processor: Any) -> Self:
        images, patch = processor.image_processor, processor.patch_size
        size = images.crop_size if images.do_center_crop else images.size
        count = (size["width"] // patch) * (size["height"] // patch)
        drops_class_token = processor.vision_feature_select_strategy == "default"
        extra = processor.num_additional_image_tokens - drops_class_token
        return cls(processor.image_token, count + extra)

    def text(self, width: int, height: int) -> str:
        return self.token * self.count
