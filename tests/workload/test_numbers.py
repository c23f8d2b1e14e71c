# ruff: noqa: RUF001
import pytest

from loadgen.workload.numbers import numbers_in


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        ("总价是42元。", [42]),
        ("温度是-3.5度，共1,234个", [-3.5, 1234]),
        ("是42，100个", [42, 100]),
        ("合計は１，２３４．５円です", [1234.5]),
        ("残高は－￥５００", [-500]),
        ("총42원 ราคา๔๒บาท", [42, 42]),
        ("المجموع ١٬٢٣٤٫٥ و٤٢", [1234.5, 42]),
        ("ב-42", [42]),
        ("कुल ₹12,34,567 या ४२", [1234567, 42]),
        ("1\u202f234 et CHF 1'234.50", [1234, 1234.5]),
        ("订单ZQ42AB7，版本v1.2.3，Ж42", []),
        ("[10,20,30]", [10, 20, 30]),
    ],
)
def test_numbers_are_read_in_each_script(text, numbers):
    assert list(numbers_in(text)) == numbers
