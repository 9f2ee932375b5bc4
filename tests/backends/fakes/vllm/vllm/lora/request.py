from dataclasses import dataclass


@dataclass(frozen=True)
class LoRARequest:
    lora_name: str
    lora_int_id: int
    lora_path: str = ""
    load_inplace: bool = False
    is_3d_lora_weight: bool = False

    def __post_init__(self):
        assert self.lora_int_id >= 1 and self.lora_path
