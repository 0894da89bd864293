import pytest
from hypothesis import given
from hypothesis import strategies as st

from ansible_collections.gpufleet.llm.plugins.module_utils._model.card_names import name_matches
from ansible_collections.gpufleet.llm.plugins.module_utils._model.quantities import format_size, parse_size, sold_size


@pytest.mark.parametrize(
    "text", ["24G", "24 GB", "24GiB", "24Gi", "24576MiB", "24576", 24576, 24576.0, " 24\u00a0gb ", "24.0g"]
)
def test_sizes_read_as_people_write_them(text):
    assert parse_size(text) == 24576


@pytest.mark.parametrize("text", ["", "GB", "-1G", "24,5G", "1e3", "24 GB RAM", "nan", True, None, [1], "9" * 400])
def test_what_is_no_size_is_not_guessed_at(text):
    assert parse_size(text) is None


@given(st.integers(0, 10**12))
def test_a_size_as_shown_reads_back(mib):
    assert parse_size(format_size(mib)) == mib


@pytest.mark.parametrize(
    ("reported", "gib"), [(24564, 24), (23034, 24), (15360, 16), (46068, 48), (81559, 80), (11264, 11)]
)
def test_a_card_has_the_size_that_it_is_sold_with(reported, gib):
    assert sold_size(reported) == gib * 1024


@pytest.mark.parametrize(
    ("wanted", "reported"),
    [
        ("4090", "NVIDIA GeForce RTX 4090"),
        ("rtx4090", "NVIDIA GeForce RTX 4090"),
        ("NVIDIA GeForce RTX 4090", "RTX4090"),
        ("rtx_4070ti", "NVIDIA GeForce RTX 4070 Ti"),
        ("a100 80G", "NVIDIA A100-SXM4-80GB"),
        ("Tesla T4", "NVIDIA T4"),
        ("rtxa6000", "NVIDIA RTX A6000"),
        ("7900xtx", "AMD Radeon(TM) RX 7900 XTX"),
        ("MI 300X", "AMD Instinct MI300X"),
    ],
)
def test_names_agree_whatever_the_case_punctuation_or_vendor(wanted, reported):
    assert name_matches(wanted, reported)


@pytest.mark.parametrize(
    ("wanted", "reported"),
    [
        ("A10", "NVIDIA A100"),
        ("A10", "NVIDIA A10G"),
        ("L4", "NVIDIA L40"),
        ("L40", "NVIDIA L40S"),
        ("A100 40GB", "NVIDIA A100-SXM4-80GB"),
        ("4070 Ti", "NVIDIA GeForce RTX 4070"),
        ("7900 XT", "AMD Radeon RX 7900 XTX"),
        ("H200", "NVIDIA GH200"),
    ],
)
def test_only_whole_words_match(wanted, reported):
    assert not name_matches(wanted, reported)
