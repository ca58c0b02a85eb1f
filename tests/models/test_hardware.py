import pytest

from kerastrain.models import hardware


@pytest.mark.parametrize(
    ("flags", "variables", "expected"),
    [
        ("avx512f avx512_bf16", {}, True),
        ("avx2 avx512f", {}, False),
        ("avx512_bf16", {"TF_ENABLE_ONEDNN_OPTS": "0"}, False),
        ("avx512_bf16", {"ONEDNN_MAX_CPU_ISA": "AVX2"}, False),
        ("avx512_bf16", {"DNNL_MAX_CPU_ISA": "avx512_core_bf16"}, True),
    ],
)
def test_bfloat16_needs_the_units_and_leave_to_use_them(flags, variables, expected, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(hardware.os, "environ", variables)
        patch.setattr(hardware.Path, "read_text", lambda _: f"flags : {flags}\n")
        found = hardware.cpu_has_bfloat16.__wrapped__()
    assert found == expected
